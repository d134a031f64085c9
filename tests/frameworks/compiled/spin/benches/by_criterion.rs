// Every way to time a routine. The work around each is larger than the work in it.
use criterion::{criterion_group, criterion_main, BatchSize, Criterion};
use spin::spin;
use std::sync::Once;
use std::time::Instant;

fn routines(c: &mut Criterion) {
    c.bench_function("iter", |b| {
        spin(50000);
        b.iter(|| spin(500));
        spin(7000)
    });
    c.bench_function("batched (small) [a|b]", |b| {
        b.iter_batched(|| spin(20000), |_| spin(600), BatchSize::SmallInput)
    });
    c.bench_function("custom", |b| {
        b.iter_custom(|iterations| {
            spin(9000);
            let start = Instant::now();
            (0..iterations).for_each(|_| spin(700));
            start.elapsed()
        })
    });
    c.bench_function("custom, with a late reading", |b| {
        b.iter_custom(|iterations| {
            let start = Instant::now();
            for i in 0..iterations {
                spin(700);
                if i == 50 {
                    let _ = Instant::now();
                }
            }
            start.elapsed()
        })
    });
    c.bench_function("custom without a clock", |b| b.iter_custom(|_| Default::default()));
    c.bench_function("panics", |b| b.iter(|| panic!("on purpose")));
    c.bench_function("reads the clock", |b| {
        let _ = Instant::now();
        b.iter(|| {
            spin(20000);
            let start = Instant::now();
            spin(30000);
            start.elapsed()
        })
    });
    c.bench_function("prints", |b| {
        println!("Success");
        b.iter(|| spin(800))
    });
    c.bench_function("lazy", |b| {
        static ONCE: Once = Once::new();
        b.iter(|| ONCE.call_once(|| spin(9000)))
    });
    c.bench_function("in turn", |b| {
        let mut inputs = [100, 900].into_iter().cycle();
        b.iter(|| spin(inputs.next().unwrap()))
    });
    for turns in [900, 1000] {
        c.bench_function(&format!("{}{turns}", "long".repeat(30)), |b| b.iter(|| spin(turns)));
    }
}

criterion_group!(benches, routines);
criterion_main!(benches);
