import assert from "node:assert/strict";

// Browsers have this, but Node has it only from version 21.
Map.groupBy ??= (items, keyOf) => {
  const groups = new Map();
  for (const item of items) groups.set(keyOf(item), [...(groups.get(keyOf(item)) ?? []), item]);
  return groups;
};

export const range = (length, at = (i) => i) => Array.from({ length }, (_, i) => at(i));

/** A series at full detail, as the server sends it. */
export function columns(values, steps = range(values.length)) {
  return {
    steps: Float64Array.from(steps),
    values: Float64Array.from(values),
    means: Float64Array.from(values),
    counts: Float64Array.from(values, (value) => Number(Number.isFinite(value))),
  };
}

export function assertClose(actual, expected, tolerance = 1e-9) {
  assert.equal(actual.length, expected.length);
  for (const [i, value] of [...expected].entries()) {
    const same = Object.is(actual[i], value) || Math.abs(actual[i] - value) <= tolerance;
    assert.ok(same, `item ${i} is ${actual[i]}, not ${value}`);
  }
}
