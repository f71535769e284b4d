// Keeps formatting, maps and the allocator busy.
use std::collections::BTreeMap;

fn main() {
    for round in 0u64.. {
        let mut counts = BTreeMap::new();
        for i in 0..50_000 {
            *counts.entry(format!("{}", (i + round) * 7919 % 10_007)).or_insert(0) += 1;
        }
        assert!(!counts.is_empty());
    }
}
