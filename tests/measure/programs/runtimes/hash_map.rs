// How much the sort does depends on the map's order, and so on its random seed.
use std::collections::HashMap;

fn main() {
    let map: HashMap<_, _> = (0..100).map(|n| (format!("key{n}"), n)).collect();
    let mut keys: Vec<_> = map.keys().collect();
    keys.sort();
    assert_eq!(keys[0], "key0");
}
