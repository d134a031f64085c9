// An ordinary Google Benchmark program: nothing in it knows of instrbench.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <numeric>
#include <vector>

static std::vector<int> ascending(size_t size)
{
    std::vector<int> values(size);
    std::iota(values.begin(), values.end(), 0);
    return values;
}

static void BM_find(benchmark::State &state)
{
    const auto values = ascending(state.range(0));
    for (auto _ : state)
        benchmark::DoNotOptimize(std::find(values.begin(), values.end(), values.back()));
}
BENCHMARK(BM_find)->Arg(100)->Arg(10000);

static void BM_lower_bound(benchmark::State &state)
{
    const auto values = ascending(state.range(0));
    for (auto _ : state)
        benchmark::DoNotOptimize(std::lower_bound(values.begin(), values.end(), values.back()));
}
BENCHMARK(BM_lower_bound)->Arg(100)->Arg(10000);

BENCHMARK_MAIN();
