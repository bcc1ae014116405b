from gla.core.cpus import allowed_cpus
from gla.runtime.settings import Settings


def test_threads_are_capped_by_the_cpus_allowed():
    assert Settings(threads=1024).thread_count == allowed_cpus()
    assert Settings(threads=1).thread_count == 1
