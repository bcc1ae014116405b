"""The fused encoder's kernels against numpy, on every instruction set of this processor."""

import numpy as np
import pytest

from gla import BundleError
from gla.export.fused import packing
from gla.export.fused.network_file import write_network
from gla.export.fused.operations import Kind, Operation
from gla.export.int8.calibration import Channels
from gla.kernels.cpu.decoder import instruction_sets
from gla.kernels.cpu.network import FusedNetwork, int8_peak
from tests.support.fused import in_numpy, normal, random_inputs, random_step

KINDS = list(Kind)[: Kind.INPUT]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name.lower())


@pytest.fixture
def networks(tmp_path):
    def opened(operations):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.bin"
        write_network(path, operations, [operations[-1].whole])
        return [FusedNetwork(path, isa) for isa in instruction_sets()]

    return opened


@pytest.fixture
def plain_product(monkeypatch):
    """An int8 product of `weight` [columns, depth], without SmoothQuant."""
    monkeypatch.setattr(packing, "_divisors", lambda _, inputs: inputs.deviations)

    def operations(rows, weight):
        source, ones = Operation(Kind.INPUT, rows, weight.shape[1]), np.ones_like(weight[0])
        product = Operation(Kind.INT8_PRODUCT, rows, len(weight), source.whole)
        product.weight, product.statistics = weight[:, None], Channels(ones, ones, 0 * ones)
        return [source, product]

    return operations


@every_kind
def test_each_kernel_agrees_with_numpy_at_odd_shapes(networks, kind):
    for seed in range(40):
        random = np.random.default_rng(seed)
        operations = random_step(random, kind)
        inputs = random_inputs(random, operations)
        expected = in_numpy(operations, inputs)
        for network in networks(operations):
            error = np.abs(network.run([inputs], 2)[0][0] - expected)
            if kind == Kind.INT8_PRODUCT:  # the products' deviation is about 1
                assert error.max() < 0.15, (seed, network.name)
                assert error.mean() < 0.02, (seed, network.name)
            else:
                assert error.max() < 1e-4, (seed, network.name)


@every_kind
def test_threads_and_batch_mates_change_no_bit(networks, kind):
    for seed in range(6):
        random = np.random.default_rng(seed)
        operations = random_step(random, kind)
        photos = [random_inputs(random, operations) for _ in range(5)]
        photos[1] = [matrix * np.nan for matrix in photos[1]]
        for network in networks(operations):
            alone = [network.run([photo], 1)[0] for photo in photos]
            assert np.isnan(alone[1]).any()
            assert np.isfinite(alone[2]).all()
            for threads in (1, 2, 3, 4):
                np.testing.assert_array_equal(network.run(photos, threads), alone)


@pytest.mark.parametrize("threads", [1, 3])
def test_many_rows_stream_past_small_weights(networks, plain_product, threads):
    random = np.random.default_rng(0)
    operations, inputs = plain_product(1001, normal(random, 70, 50) / 7), [normal(random, 1001, 50)]
    for network in networks(operations):
        found = network.run([inputs], threads)[0][0]
        np.testing.assert_allclose(found, in_numpy(operations, inputs), atol=0.15)


def test_the_integer_sums_are_exact_on_every_instruction_set(networks, plain_product):
    random = np.random.default_rng(0)
    weight = normal(random, 64, 320)
    inputs = np.float32(random.integers(-20, 21, (29, 320)))
    inputs[:, 0] = 127  # so the step is 1
    levels, scales = packing.quantise(weight.T)
    for network in networks(plain_product(len(inputs), weight)):
        found = network.run([[inputs]], 1)[0][0]
        np.testing.assert_array_equal(np.rint(found / scales), np.int64(inputs) @ np.int64(levels))


@pytest.mark.parametrize("share", [0.03, 0.1, 1])
def test_inputs_in_line_with_the_weights_overflow_no_16_bit_sum(networks, plain_product, share):
    random = np.random.default_rng(0)
    weight = np.sign(normal(random, 96, 128)) * (random.random((96, 128)) <= share)
    weight[:8], weight[:, 0] = np.abs(weight[:8]), 1
    inputs = np.vstack([weight, -weight])
    operations = plain_product(len(inputs), weight)
    expected = in_numpy(operations, [inputs])
    for network in networks(operations):
        np.testing.assert_allclose(network.run([[inputs]], 1)[0][0], expected, rtol=0.04, atol=1e-3)


def test_a_cut_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "layers.bin"
    operations = random_step(np.random.default_rng(0), Kind.INT8_PRODUCT)
    write_network(path, operations, [operations[-1].whole])
    whole = path.read_bytes()
    for length in (0, 20, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(BundleError, match=r"layers\.bin: it is not a sound fused network"):
            FusedNetwork(path)
    path.write_bytes(whole[:8] + b"\2" + whole[9:])
    with pytest.raises(BundleError, match="upgrade gla"):
        FusedNetwork(path)


def test_inputs_of_another_shape_are_refused(networks, plain_product):
    network, *_ = networks(plain_product(3, np.ones((4, 5), np.float32)))
    with pytest.raises(BundleError, match=r"take \[\(3, 5\)\], not \[\(5, 3\)\]"):
        network.run([[np.ones((5, 3), np.float32)]], 1)


def test_the_peak_is_a_rate():
    assert 0 < int8_peak(1) < np.inf
