// Catch2 benchmarks of known cost. The work around each loop is larger than the work in it.
#define CATCH_CONFIG_ENABLE_BENCHMARKING
#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/benchmark/catch_benchmark.hpp>
#include <catch2/catch_test_macros.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include <chrono>
#include <cstdlib>

#include "spin.h"

TEST_CASE("Loops [a], \"b\"", "[!benchmark]")
{
    spin(50000);
    BENCHMARK("plain") { spin(500); };
    BENCHMARK_ADVANCED("with <set-up>")(Catch::Benchmark::Chronometer meter)
    {
        spin(30000);
        meter.measure([] { spin(600); });
    };
    SECTION("inner")
    {
        BENCHMARK("in turn", i) { spin(i % 2 ? 900 : 100); };
    }
}

TEST_CASE("#1 clock")
{
    BENCHMARK("is read")
    {
        auto start = std::chrono::steady_clock::now();
        spin(50000);
        return std::chrono::steady_clock::now() - start;
    };
}

TEST_CASE("-1 fails")
{
    BENCHMARK("afterwards") { spin(1); };
    REQUIRE(1 == 2);
}

TEST_CASE("no benchmark") { REQUIRE(true); }

TEST_CASE("hidden", "[.]") { BENCHMARK("by hand") { abort(); }; }
