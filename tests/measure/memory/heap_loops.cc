// Timed loops of known allocations. More is allocated around each loop than in it.
#include <benchmark/benchmark.h>

#include <semaphore>
#include <vector>

using benchmark::State;

std::vector<char> buffer(long size)
{
    std::vector<char> made(size);
    benchmark::DoNotOptimize(made.data());
    return made;
}

static void plain(State &state)
{
    auto input = buffer(50000);
    for (auto _ : state)
        buffer(state.range(0));
    buffer(60000);
}
BENCHMARK(plain)->Arg(100);
BENCHMARK(plain)->Arg(3000)->Iterations(5);

static void paused(State &state)
{
    for (auto _ : state) {
        auto result = buffer(70);
        state.PauseTiming();
        result = {};
        result.shrink_to_fit();
        buffer(9000);
        state.ResumeTiming();
    }
}
BENCHMARK(paused)->Iterations(3)->Threads(1)->Threads(2);

// The second thread allocates in a pause, just while the first one's clock runs.
static void pauses_alone(State &state)
{
    static std::binary_semaphore running(0), allocated(0);
    for (auto _ : state) {
        if (state.thread_index() == 0) {
            running.release();
            allocated.acquire();
            buffer(70);
        } else {
            state.PauseTiming();
            running.acquire();
            buffer(9000);
            allocated.release();
            state.ResumeTiming();
        }
    }
}
BENCHMARK(pauses_alone)->Iterations(1)->Threads(2);

static std::vector<char> last;

static void replaces(State &state)
{
    for (auto _ : state)
        last = buffer(500);
}
BENCHMARK(replaces);

static void idle(State &state)
{
    for (auto _ : state)
        benchmark::ClobberMemory();
}
BENCHMARK(idle);

static void leaks(State &state)
{
    for (auto _ : state)
        benchmark::DoNotOptimize(new long);
}
BENCHMARK(leaks)->Iterations(4);

BENCHMARK_MAIN();
