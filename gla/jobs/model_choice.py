"""Which model a job runs. A resumed job finishes with the one that it began with."""

from pathlib import Path
from typing import NamedTuple

from gla.core.shipped import model_name
from gla.jobs.job_file import Job
from gla.version import VERSION
from gla.zoo.choosing import FORMER_DEFAULT, bundle_of_earlier_job, named_bundle


class ModelChoice(NamedTuple):
    """`bundle`, `model` and `precision` are the arguments of `Captioner`."""

    bundle: Path | None
    model: str | None
    precision: str | None
    # Set if this is known to be a resumed job's model. It then stands in for the bundle's own
    # fingerprint, since building a shipped model twice need not give the same bytes.
    fingerprint: str | None = None

    @property
    def shipped_name(self) -> str | None:
        is_shipped = named_bundle(self.bundle, self.model) is None
        return model_name(self.model or "default") if is_shipped else None

    def continuing(self, earlier: Job | None) -> "ModelChoice":
        """Fill what the user left to the defaults, which may have changed, from the earlier job."""
        if earlier is None or not self.shipped_name:
            return self
        model = earlier.model or FORMER_DEFAULT.model
        precision = earlier.precision if earlier.model else FORMER_DEFAULT.precision
        if self.model not in (None, "default", model) or self.precision not in (None, precision):
            return self  # the user asks for another model, which the job file will refuse
        if earlier.model and earlier.release == VERSION:
            return ModelChoice(None, model, precision, earlier.bundle)
        # Another release may ship other weights under that name, so find the very same bundle.
        if cached := bundle_of_earlier_job(earlier.bundle):
            return ModelChoice(cached, None, None, earlier.bundle)
        return ModelChoice(None, model, precision) if earlier.model else self
