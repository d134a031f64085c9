// Every way to write a timed loop. The work around each loop is larger than the work in it.
#include <benchmark/benchmark.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "spin.h"

using benchmark::State;

static void plain(State &state)
{
    spin(50000);
    const long turns = state.range(0);
    for (auto _ : state)
        spin(turns);
    spin(7000);
    state.SetComplexityN(turns);
    state.counters["quote\"d"] = 0.0 / 0.0;
}
BENCHMARK(plain)->Arg(500)->Arg(5000)->Complexity();
BENCHMARK(plain)->Arg(600)->Iterations(7);
BENCHMARK(plain)->Arg(700)->MinTime(0.3);
BENCHMARK(plain)->Arg(800)->Repetitions(1);
BENCHMARK(plain)->Arg(900)->Repetitions(3)->ReportAggregatesOnly();
BENCHMARK(plain)->ArgName("threads")->Arg(510);
BENCHMARK(plain)->ArgName("repeats")->Arg(520);
BENCHMARK(plain)->Arg(1000)->Name("odd (name) [a|b]+ {é} $\\");
BENCHMARK(plain)->Arg(1)->Name("twice");
BENCHMARK(plain)->Arg(1)->Name("twice");

static void paused(State &state)
{
    for (auto _ : state) {
        state.PauseTiming();
        spin(200000); // Long enough for Valgrind to switch threads.
        state.ResumeTiming();
        spin(500 + 1000 * state.thread_index());
    }
}
BENCHMARK(paused)->Iterations(3)->Threads(1)->Threads(3);

static void keep_running(State &state)
{
    while (state.KeepRunning())
        spin(1100);
}
BENCHMARK(keep_running);

static void skipped_before(State &state) { state.SkipWithError("no input"); }
BENCHMARK(skipped_before);

static void skipped_inside(State &state)
{
    for (auto _ : state) {
        state.SkipWithError("bad input");
        break;
    }
}
BENCHMARK(skipped_inside);

static void skipped_after(State &state)
{
    for (auto _ : state)
        spin(100);
    state.SkipWithError("wrong result");
}
BENCHMARK(skipped_after);

template <class S> auto leave_out(S &state, int) -> decltype(state.SkipWithMessage(""))
{
    state.SkipWithMessage("no such CPU");
}
template <class S> void leave_out(S &state, long) { state.SkipWithError("no such CPU"); }
static void left_out(State &state) { leave_out(state, 0); }
BENCHMARK(left_out);

static void batch(State &state)
{
    while (state.KeepRunningBatch(64))
        spin(64 * 1200);
}
BENCHMARK(batch);

static void crashes(State &state)
{
    for (auto _ : state)
        abort();
}
BENCHMARK(crashes);

struct Fixture : benchmark::Fixture {
    void SetUp(const State &) override { spin(30000); }
    void TearDown(const State &) override { spin(30000); }
};
BENCHMARK_F(Fixture, method)(State &state)
{
    for (auto _ : state)
        spin(1300);
}

static void reads_the_clock(State &state)
{
    for (auto _ : state) {
        auto start = std::chrono::steady_clock::now();
        spin(50000);
        std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
        state.SetIterationTime(took.count());
    }
}
BENCHMARK(reads_the_clock)->UseManualTime();
BENCHMARK(reads_the_clock)->UseManualTime()->Repetitions(1); // It can have no warm-up.

static void helper_thread(State &state)
{
    for (auto _ : state)
        std::thread([] { spin(150000); }).join();
}
BENCHMARK(helper_thread);

static void in_child(long turns)
{
    if (fork() == 0) {
        spin(turns);
        _exit(0);
    }
    wait(nullptr);
}
static void child_process(State &state)
{
    in_child(90000);
    for (auto _ : state)
        in_child(250000);
}
BENCHMARK(child_process);

// A process that the set-up has started does the work: a fork of this one, or another program.
static void server(State &state)
{
    int asks[2], answers[2];
    char byte = 0;
    pipe(asks), pipe(answers);
    if (fork() == 0) {
        close(asks[1]);
        dup2(asks[0], 0), dup2(answers[1], 1);
        if (state.range(0) == 0)
            execlp("cat", "cat", nullptr);
        while (read(0, &byte, 1) == 1)
            spin(state.range(0)), write(1, &byte, 1);
        _exit(0);
    }
    for (auto _ : state)
        write(asks[1], &byte, 1), read(answers[0], &byte, 1);
    close(asks[1]);
    wait(nullptr);
}
BENCHMARK(server)->Arg(0)->Arg(60000)->Iterations(2);

static void memo(State &state)
{
    static bool known;
    for (auto _ : state) {
        spin(known ? 1400 : 40000);
        known = true;
    }
}
BENCHMARK(memo);

static void binds_a_symbol(State &state)
{
    const char *volatile text = "42";
    for (auto _ : state)
        benchmark::DoNotOptimize(strtoll(text, nullptr, 10));
}
BENCHMARK(binds_a_symbol);

static void fills(State &state)
{
    static char buffer[4000];
    for (auto _ : state) {
        char *to = buffer;
        long size = sizeof buffer;
        asm volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(0) : "memory");
    }
}
BENCHMARK(fills);

// Input 0 is cheap. Every fiftieth iteration of `flushes` is not.
static void in_turn(State &state)
{
    long i = 0;
    for (auto _ : state)
        spin(i++ % 2 ? 900 : 100);
}
BENCHMARK(in_turn);
BENCHMARK(in_turn)->Iterations(4);

static void flushes(State &state)
{
    static long i;
    for (auto _ : state)
        spin(++i % 50 ? 100 : 45100);
}
BENCHMARK(flushes);

static void cleans_up(State &state)
{
    if (mkdir("scratch", 0700) != 0)
        abort();
    for (auto _ : state)
        spin(1600);
    rmdir("scratch");
}
BENCHMARK(cleans_up);

static void exits(State &state)
{
    for (auto _ : state)
        exit(0);
}
BENCHMARK(exits);

static void forks_astray(State &state)
{
    fork();
    for (auto _ : state)
        spin(1500);
}
BENCHMARK(forks_astray);

static void allocates(State &state)
{
    for (auto _ : state)
        benchmark::DoNotOptimize(malloc(40));
}
BENCHMARK(allocates);

static void hangs(State &state)
{
    for (auto _ : state)
        sleep(120);
}

// It makes the library run each loop again.
struct Memory : benchmark::MemoryManager {
    void Start() override {}
    void Stop(Result &) override {}
    void Stop(Result *) {}
};

int main(int argc, char **argv)
{
    puts("Loading the data");
    benchmark::Initialize(&argc, argv);
    Memory memory;
    if (argc > 1 && !strcmp(argv[1], "--memory"))
        benchmark::RegisterMemoryManager(&memory);
    if (argc > 1 && !strcmp(argv[1], "--hang")) {
        benchmark::RegisterBenchmark("hangs", hangs);
        benchmark::RegisterBenchmark("after_the_hang", keep_running);
    }
    if (argc > 1 && !strcmp(argv[1], "--move") && chdir("build") != 0)
        abort();
    if (argc > 1 && !strcmp(argv[1], "--thread"))
        std::thread(pause).detach();
    benchmark::RunSpecifiedBenchmarks();
}
