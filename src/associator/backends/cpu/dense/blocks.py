"""Block training by matrix products. Fastest with many outputs, few inputs or mini-batches.

Within a block the weights before step t are W + Σ_{s<t} uₛ xₛᵀ, where uₛ is the scaled delta of
step s. So the net input is Zₜ + Σ_{s<t} Gₜₛ uₛ, with Z = X Wᵀ and G = X Xᵀ, and the block ends with
W += Uᵀ X. This holds for any activation. With mini-batches the sum covers earlier batches only, and
weight decay scales each term once for every later batch.

A block is six patterns or one batch. All blocks are applied to one panel of outputs while it is in
cache, whereas BLAS would repack the weights for every product.
"""

import numpy as np

from ..simd import compiler, lanes
from ..simd.compiler import WidthTag, apply_rule, create_width_tag, inline_function, kernel
from ..simd.lanes import Vector, get_width, load_masked, mask_lanes, store_masked, store_vector
from . import microkernels
from .launcher import KernelLauncher, Partition, Segment, get_response_offset, get_sample_weight
from .microkernels import Block, choose_panel_width, load_row

_TRANSPOSE_BLOCK_SIZE = 64  # inputs, so that the source and the destination both stay in cache


@inline_function
def _get_block_size(batch_size: int) -> int:
    return max(1, 6 // batch_size) * batch_size


def _get_scratch_size(segment: Segment, outputs: slice) -> int:
    """Count the elements of a panel, one block's net inputs, and all blocks' Gram matrices."""
    block_size, orders = _get_block_size(segment.batch_size), segment.orders
    gram_size = 6 * (orders.size + 6 * len(orders)) * (block_size > segment.batch_size)
    width = choose_panel_width(outputs.stop - outputs.start, segment.x.dtype)
    return (int(segment.x.shape[1]) + block_size + 6) * width + gram_size


@inline_function
def _copy_panel(partition: Partition, panel: int, output: int, like: Vector, is_load: bool) -> None:
    """Load (if `is_load`) or store the panel of weights that starts at index `output`."""
    weights, scratch, width = partition.weights, partition.scratch, get_width(like)
    for start in range(0, weights.shape[1], _TRANSPOSE_BLOCK_SIZE):
        for lane in range(min(width, partition.stop - output)):
            for column in range(start, min(start + _TRANSPOSE_BLOCK_SIZE, weights.shape[1])):
                offset = np.uint64(panel + column * width + lane)
                index = np.uint64(output + lane), np.uint64(column)
                if is_load:
                    scratch[offset] = weights[index]
                else:
                    weights[index] = scratch[offset]


@kernel
def _train_panels(segment: Segment, partition: Partition, width_tag: WidthTag) -> None:
    x, x_rows, y, y_rows = segment.x, segment.x_rows, segment.y, segment.y_rows
    orders, rates, batch_size = segment.orders, segment.rates, segment.batch_size
    input_count, step_count, zero = x.shape[1], orders.shape[1], lanes.create_zeros(x, width_tag)
    scratch, width, block_size = partition.scratch, get_width(zero), _get_block_size(batch_size)
    # Offsets into `scratch`:
    panel = compiler.find_aligned_offset(scratch)
    z = panel + input_count * width  # Z, overwritten row by row with U
    grams = z + (block_size + 5) * width  # every block's G, which later panels and epochs reuse

    for output in range(partition.start, partition.stop, width):
        lane_count = min(width, partition.stop - output)
        bias = load_masked(partition.bias, output, zero, lane_count)
        for column in range(input_count):
            store_vector(scratch, panel + column * width, zero)
        _copy_panel(partition, panel, output, zero, True)

        for epoch in range(len(rates)):
            order_index = epoch if len(orders) > 1 else 0
            decay_factor, epoch_loss = 1 - rates[epoch] * segment.weight_decay, 0.0
            for start in range(0, step_count, block_size):
                stop = min(start + block_size, step_count)
                row_count, gram = stop - start, grams + 6 * (order_index * (step_count + 6) + start)
                if row_count > batch_size and output == partition.start and epoch == order_index:
                    block = Block(x_rows, order_index, start, stop)
                    microkernels.compute_gram(scratch, gram, x, block)
                for t in range(start, stop):
                    lanes.prefetch_vector(y, y_rows[order_index, t] * y.shape[1] + output, zero)
                for t in range(0, row_count, 6):
                    block = Block(x_rows, order_index, start + t, stop)
                    microkernels.compute_net_inputs(scratch, z + t * width, x, block, panel, zero)

                weight_scale, losses = 1.0, zero
                for batch in range(0, row_count, batch_size):
                    size, bias_update = min(batch_size, row_count - batch), zero
                    rate = rates[epoch] / size
                    for t in range(batch, batch + size):
                        net_input = load_row(t, scratch, z, zero) * weight_scale + bias
                        for s in range(batch):
                            net_input += load_row(s, scratch, z, zero) * scratch[gram + 6 * t + s]
                        y_offset = y_rows[order_index, start + t] * y.shape[1] + output
                        target = load_masked(y, y_offset, zero, lane_count)
                        response, delta, loss = apply_rule(partition.rule, net_input, target)
                        pattern = orders[order_index, start + t]
                        if len(segment.responses):
                            offset = get_response_offset(segment, epoch, pattern, output)
                            store_masked(segment.responses, offset, response, lane_count)
                        sample_weight = get_sample_weight(segment, pattern)
                        update = mask_lanes(delta * (rate * sample_weight), lane_count)
                        store_vector(scratch, z + t * width, update)
                        bias_update += update
                        losses += loss * sample_weight
                    if partition.has_bias:
                        bias += bias_update
                    if decay_factor != 1:
                        weight_scale *= decay_factor
                        compiler.scale_range(scratch, z, z + batch * width, decay_factor, zero)
                epoch_loss += lanes.sum_lanes(mask_lanes(losses, lane_count))

                if weight_scale != 1:
                    compiler.scale_range(scratch, panel, z, weight_scale, zero)
                for t in range(row_count, (row_count + 5) // 6 * 6):
                    store_vector(scratch, z + t * width, zero)
                for t in range(0, row_count, 6):
                    block = Block(x_rows, order_index, start + t, stop)
                    microkernels.add_updates(scratch, z + t * width, x, block, panel, zero)
            partition.losses[epoch] += epoch_loss

        store_masked(partition.bias, output, bias, lane_count)
        _copy_panel(partition, panel, output, zero, False)


def _train_partition(segment: Segment, partition: Partition) -> None:
    width = choose_panel_width(partition.stop - partition.start, segment.x.dtype)
    _train_panels(segment, partition, create_width_tag(width))


train_epochs = KernelLauncher(_train_partition, _get_scratch_size, lanes.CACHE_LINE_BYTES)
