// An ordinary criterion benchmark: nothing in it knows of instrbench.
use criterion::{criterion_group, criterion_main, BenchmarkId, Criterion};

fn longest(c: &mut Criterion) {
    for lines in [10, 1000] {
        let text = "the quick brown fox jumps over the lazy dog\n".repeat(lines);
        c.bench_with_input(BenchmarkId::new("longest", lines), &text, |b, text| {
            b.iter(|| words::longest(text))
        });
    }
}

criterion_group!(benches, longest);
criterion_main!(benches);
