"""Numba kernels. They share one file because Numba invalidates its cache per file.

Indices on the hot path are unsigned, which avoids a negative-index check at every access.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

type Array = NDArray[Any]

ROW_BATCH_SIZE = 64
LANE_COUNT = 4
"""A table's width is a multiple of this."""
_MAX_STACK_DEPTH = 128
_PREFETCH_DISTANCE = 24


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba, cached on disk and releasing the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]`. Without this, memory stalls take a third of the scoring time."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.gep(
            context.make_array(array)(context, builder, values[0]).data, [values[1]]
        )
        read_access, max_locality, data_cache = map(ir.IntType(32), (0, 3, 1))
        arguments = [address, read_access, max_locality, data_cache]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", fnty=function_type), arguments
        )

    return numba.void(array, numba.uint64), generate_code


@compile_kernel
def compute_chain_lengths(previous: Array) -> Array:
    """Return the length of the chain that ends at each node, including the node.

    `previous[node]` is a smaller index, or -1 at the start of a chain.
    """
    lengths = np.ones(len(previous), np.int64)
    for node in range(len(previous)):
        if previous[node] >= 0:
            lengths[node] += lengths[previous[node]]
    return lengths


@compile_kernel
def _fill_operands(row: Array, spans: Array, cells: Array, operands: Array) -> None:
    """Fill `operands` with the values that splits compare; `forest` describes their order."""
    column_count = len(row)
    cell_offsets = np.empty(column_count, np.uint32)
    for column in range(column_count):
        value = row[column]
        operands[column] = value
        operands[column_count + column] = value if value == value else -np.inf
        cell_offsets[column] = min(value, 1e6) + 1 if value >= 0 else 0
    category_operands = operands[2 * column_count :]
    for split in range(len(spans)):
        category_operands[split] = cells[
            spans[split, 1] + min(cell_offsets[spans[split, 0]], spans[split, 2])
        ]


@compile_kernel
def sum_leaves(
    rows: Array,
    spans: Array,
    cells: Array,
    roots: Array,
    heights: Array,
    left: Array,
    operand_index: Array,
    threshold: Array,
    value: Array,
) -> Array:
    """Return each row's sum of leaf values.

    A batch of rows descends each tree in lockstep, so that their memory latencies overlap.
    """
    sums = np.zeros(len(rows))
    operands = np.empty((ROW_BATCH_SIZE, 2 * rows.shape[1] + len(spans)), rows.dtype)
    nodes = np.empty(ROW_BATCH_SIZE, np.uint32)
    for batch_start in range(0, len(rows), ROW_BATCH_SIZE):
        batch_size = min(ROW_BATCH_SIZE, len(rows) - batch_start)
        for row in range(batch_size):
            _fill_operands(rows[batch_start + row], spans, cells, operands[row])
        for tree in range(len(roots)):
            nodes[:] = roots[tree]
            for _ in range(heights[tree]):
                for row in range(batch_size):
                    node = nodes[row]
                    nodes[row] = (
                        left[node] + 1 - (operands[row, operand_index[node]] < threshold[node])
                    )
            for row in range(batch_size):
                sums[batch_start + row] += value[nodes[row]]
    return sums


@compile_kernel
def add_averaged_leaves(
    sums: Array,
    rows: Array,
    spans: Array,
    cells: Array,
    roots: Array,
    left: Array,
    column: Array,
    operand_index: Array,
    node_value: Array,
    cover_share: Array,
) -> None:
    """Add each row's leaf values to `sums`, one tree at a time.

    Where a row's column is +inf, both branches are taken and weighted by their cover.
    """
    operands = np.empty(2 * rows.shape[1] + len(spans), rows.dtype)
    stack, weights = np.empty(_MAX_STACK_DEPTH, np.int64), np.empty(_MAX_STACK_DEPTH)
    for row_index in range(len(rows)):
        row = rows[row_index]
        _fill_operands(row, spans, cells, operands)
        for root in roots:
            stack[0], weights[0], stack_size, total = root, 1.0, 1, 0.0
            while stack_size:
                stack_size -= 1
                node, weight = stack[stack_size], weights[stack_size]
                while left[node] >= 0:
                    child = left[node]
                    if row[column[node]] == np.inf:
                        stack[stack_size], weights[stack_size] = (
                            child + 1,
                            weight * cover_share[child + 1],
                        )
                        node, weight, stack_size = (
                            child,
                            weight * cover_share[child],
                            stack_size + 1,
                        )
                    else:
                        node = child + 1 - (operands[operand_index[node]] < node_value[node])
                total += weight * node_value[node]
            sums[row_index] += total


@compile_kernel
def find_previous_branches(parent: Array, column: Array) -> Array:
    """For each node, find the nearest ancestor that was reached by a split on the same column."""
    previous_branch = np.full(len(parent), -1, np.int64)
    for node in range(len(parent)):
        ancestor = parent[node]
        while ancestor >= 0 and parent[ancestor] >= 0:
            if column[parent[ancestor]] == column[parent[node]]:
                previous_branch[node] = ancestor
                break
            ancestor = parent[ancestor]
    return previous_branch


@compile_kernel
def explain_by_traversal(
    row: Array,
    spans: Array,
    cells: Array,
    tree_bounds: Array,
    left: Array,
    column: Array,
    operand_index: Array,
    node_value: Array,
    cover_share: Array,
    previous_branch: Array,
    max_tree_size: int,
    points: Array,
    weights: Array,
) -> Array:
    """Return each column's contribution. `traversal` defines the method, `z` and `o`."""
    operands = np.empty(2 * len(row) + len(spans), row.dtype)
    _fill_operands(row, spans, cells, operands)
    sums = np.zeros(len(row))
    # The extra last slot represents "no previous branch", for which z and o are both 1.
    slot_count = max_tree_size + 1
    z, o = np.ones(slot_count), np.ones(slot_count)
    inverse, product = np.ones((slot_count, len(points))), np.empty((slot_count, len(points)))
    for tree in range(len(tree_bounds) - 1):
        root, end = tree_bounds[tree], tree_bounds[tree + 1]
        for point in range(len(points)):
            product[0, point] = weights[point]
        for split in range(root, end):
            if left[split] < 0:
                continue
            split_slot, left_child = np.uint64(split - root), left[split]
            previous_slot = np.uint64(
                previous_branch[left_child] - root
                if previous_branch[left_child] >= 0
                else max_tree_size
            )
            is_averaged = row[column[split]] == np.inf
            taken_child = left_child + 1 - (operands[operand_index[split]] < node_value[split])
            for child in range(left_child, left_child + 2):
                child_slot = np.uint64(child - root)
                z[child_slot] = weight = max(z[previous_slot] * cover_share[child], 1e-30)
                o[child_slot] = followed = (
                    weight if is_averaged else o[previous_slot] * (child == taken_child)
                )
                for point in range(len(points)):
                    factor = weight + (followed - weight) * points[point]
                    inverse[child_slot, point] = 1 / factor
                    product[child_slot, point] = (
                        product[split_slot, point] * factor * inverse[previous_slot, point]
                    )
        # In the upward pass, `product` becomes the value-weighted sum over the leaves below.
        for split in range(end - 1, root - 1, -1):
            if left[split] < 0:
                continue
            split_slot, left_child = np.uint64(split - root), left[split]
            previous_slot = np.uint64(
                previous_branch[left_child] - root
                if previous_branch[left_child] >= 0
                else max_tree_size
            )
            left_slot, right_slot = np.uint64(left_child - root), np.uint64(left_child + 1 - root)
            left_value = node_value[left_child] if left[left_child] < 0 else 1.0
            right_value = node_value[left_child + 1] if left[left_child + 1] < 0 else 1.0
            left_gap, right_gap = o[left_slot] - z[left_slot], o[right_slot] - z[right_slot]
            previous_gap, total = o[previous_slot] - z[previous_slot], 0.0
            for point in range(len(points)):
                left_sum, right_sum = (
                    product[left_slot, point] * left_value,
                    product[right_slot, point] * right_value,
                )
                product[split_slot, point] = left_sum + right_sum
                total += (
                    left_sum * left_gap * inverse[left_slot, point]
                    + right_sum * right_gap * inverse[right_slot, point]
                    - (left_sum + right_sum) * previous_gap * inverse[previous_slot, point]
                )
            sums[column[split]] += total
    return sums


@compile_kernel
def explain_by_lookup(
    row: Array,
    spans: Array,
    cells: Array,
    steps: Array,
    threshold: Array,
    blocks: Array,
    outputs: Array,
    tables: Array,
    feature_count: int,
) -> Array:
    """Return each feature's contribution, followed by the sum of the leaves reached."""
    operands = np.empty(2 * len(row) + len(spans), row.dtype)
    _fill_operands(row, spans, cells, operands)
    patterns = np.empty(len(steps) + 1, np.uint32)
    patterns[0] = 0
    for split in range(len(steps)):
        goes_left = operands[steps[split, 0]] < threshold[split]
        patterns[split + 1] = 2 * patterns[steps[split, 1]] + goes_left

    starts = np.zeros(len(blocks) + _PREFETCH_DISTANCE, np.uint32)
    for block in range(len(blocks)):
        starts[block] = blocks[block, 1] + patterns[blocks[block, 0]] * blocks[block, 2]

    sums = np.zeros(feature_count + 2)
    cell = np.uint64(0)
    for block in range(len(blocks)):
        _prefetch(tables, starts[block + _PREFETCH_DISTANCE])
        start, end = np.uint64(starts[block]), cell + blocks[block, 2]
        while cell < end:
            for lane in range(LANE_COUNT):
                sums[outputs[cell + np.uint64(lane)]] += tables[start + np.uint64(lane)]
            start += np.uint64(LANE_COUNT)
            cell += np.uint64(LANE_COUNT)
    return sums


@compile_kernel
def _find_or_append(items: Array, count: int, item: int) -> tuple[int, int]:
    """Find `item` in `items[:count]`, appending it if absent.

    Return its index and the new count.
    """
    for index in range(count):
        if items[index] == item:
            return index, count
    items[count] = item
    return count, count + 1


@compile_kernel
def list_block_features(
    last_splits: Array, previous_split: Array, feature: Array, max_length: int
) -> Array:
    """Return the distinct features of each block's splits, padded with -1."""
    features = np.full((len(last_splits), max_length), -1, np.int64)
    for block in range(len(last_splits)):
        count, split = 0, last_splits[block]
        while split >= 0:
            _, count = _find_or_append(features[block], count, feature[split])
            split = previous_split[split]
    return features


@compile_kernel
def _compute_subset_integrals(shares: Array, points: Array, weights: Array) -> Array:
    """Compute G(S) for every subset S of a path's columns. `tables` gives the formula."""
    total = np.zeros(1 << len(shares))
    product = np.empty(len(total))
    for point in range(len(points)):
        t = points[point]
        product[0] = weights[point] / (1 - t)
        for player in range(len(shares)):
            absent_factor, player_bit = shares[player] * (1 - t), 1 << player
            for subset in range(player_bit):
                product[player_bit + subset] = product[subset] * (absent_factor + t)
                product[subset] *= absent_factor
        total += product
    return total


@compile_kernel
def add_leaf_tables(
    tables: Array,
    outputs: Array,
    leaf_blocks: Array,
    previous_split: Array,
    parent: Array,
    left: Array,
    column: Array,
    feature: Array,
    cover: Array,
    value: Array,
    points: Array,
    weights: Array,
) -> None:
    """Add each leaf's contributions, under every branch pattern of its block, to the table."""
    players, slots = np.empty(64, np.int64), np.empty(64, np.int64)
    masks, expected_bits = np.empty(64, np.int64), np.empty(64, np.int64)
    shares, gains = np.empty(64), np.empty(64)
    for leaf_index in range(len(leaf_blocks)):
        leaf, split, start, first_output, width, pattern_count = leaf_blocks[leaf_index]
        player_count, node, bit = 0, leaf, 1
        while split >= 0:
            if split == parent[node]:
                player, new_count = _find_or_append(players, player_count, column[split])
                if new_count > player_count:
                    player_count, masks[player], expected_bits[player], shares[player] = (
                        new_count,
                        0,
                        0,
                        1.0,
                    )
                    slots[player], _ = _find_or_append(
                        outputs[first_output:], width, feature[split]
                    )
                masks[player] |= bit
                expected_bits[player] |= bit if node == left[split] else 0
                shares[player] *= max(cover[node] / cover[split], 1e-12)
                node = split
            split, bit = previous_split[split], bit << 1

        integrals = _compute_subset_integrals(shares[:player_count], points, weights) * value[leaf]
        for player in range(player_count):  # A loop compiles seconds faster than a slice.
            gains[player] = (1 - shares[player]) / shares[player]
        for pattern in range(pattern_count):
            followed_set = 0
            for player in range(player_count):
                followed_set |= ((pattern & masks[player]) == expected_bits[player]) << player
            row = start + pattern * width
            for player in range(player_count):
                factor = gains[player] if followed_set >> player & 1 else -1.0
                tables[row + slots[player]] += factor * integrals[followed_set & ~(1 << player)]
            if followed_set == len(integrals) - 1:
                tables[row + width - 1] = value[leaf]
