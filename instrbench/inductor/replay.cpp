// The statement of a job that calls one kernel. It is linked into worker/harness/main.c, and
// replay.py is the other end. The job's file `kernel` is the built kernel, and `call` holds
//
//     STORAGES BYTES...  ARGUMENTS ARGUMENT...
//
// where an argument is  i INTEGER  |  f FLOAT  |  p STORAGE START BYTES HEX_PATTERN

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>
#include <vector>

#include "driver.h"

extern "C" const char* instrbench_job_file(const char* name);

namespace {

constexpr size_t PAGE = 4096, GUARD = 256 * PAGE, ALIGNMENT = 64;  // torch aligns to 64 bytes
constexpr size_t REGISTERS = 6, FLOATS = 8, MAX_ARGUMENTS = 4096;
constexpr int THREW = 126, UNDEFINED_SYMBOL = 127;

// The x86-64 convention lets one signature call every kernel: integers and floats fill their own
// registers, a large struct lands where the remaining integers belong, and extras do no harm.
struct Stack {
    int64_t words[MAX_ARGUMENTS];
};
using Kernel = void (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, float, float, float,
                        float, float, float, float, float, Stack);

struct Fill {
    char* start;
    size_t size;
    std::string pattern;
};

struct Call {
    std::vector<int64_t> integers;
    std::vector<float> floats;
    std::vector<Fill> fills;
};

[[noreturn]] void fail(int status, const char* why) {
    dprintf(STDERR_FILENO, "%.*s\n", int(std::strcspn(why, "\n")), why);
    _exit(status);
}

// The server loads libtorch once for all the kernels that call into it.
[[gnu::constructor]] void load_libtorch() {
    const char* path = std::getenv("INSTRBENCH_LIBTORCH");
    if (path && !dlopen(path, RTLD_LAZY | RTLD_GLOBAL)) fail(1, dlerror());
}

// A kernel that runs off the end of a buffer meets the guard, and crashes before it gives a count.
char* allocate(size_t size) {
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    size_t pages = (size + PAGE - 1) / PAGE * PAGE;
    void* area = mmap(nullptr, pages + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(area) + GUARD;
    if (area == MAP_FAILED || mprotect(start, pages, PROT_READ | PROT_WRITE))
        fail(1, "There is not enough memory for its buffers.");
    return start + pages - size;
}

std::string from_hex(const std::string& hex) {
    std::string bytes;
    for (size_t i = 0; i < hex.size(); i += 2) bytes += char(std::stoi(hex.substr(i, 2), 0, 16));
    return bytes;
}

template <typename T>
T next(std::istream& job) {
    T value;
    if (!(job >> value)) fail(1, "The arguments of the call cannot be read.");
    return value;
}

Call read_call(std::istream& job) {
    Call call;
    std::vector<char*> storages(next<size_t>(job));
    for (char*& storage : storages) storage = allocate(next<size_t>(job));
    for (size_t left = next<size_t>(job); left; left--) {
        char kind = next<char>(job);
        if (kind == 'i') {
            call.integers.push_back(next<int64_t>(job));
        } else if (kind == 'f') {
            call.floats.push_back(float(next<double>(job)));
        } else {
            char* start = storages.at(next<size_t>(job));
            start += next<size_t>(job);
            size_t size = next<size_t>(job);
            call.fills.push_back({start, size, from_hex(next<std::string>(job))});
            call.integers.push_back(reinterpret_cast<int64_t>(start));
        }
    }
    call.integers.resize(REGISTERS + MAX_ARGUMENTS);
    call.floats.resize(FLOATS);
    return call;
}

void fill_buffers(const Call& call) {
    for (const Fill& fill : call.fills) {
        size_t done = std::min(fill.size, fill.pattern.size());
        std::memcpy(fill.start, fill.pattern.data(), done);
        for (; done < fill.size; done *= 2)
            std::memcpy(fill.start + done, fill.start, std::min(done, fill.size - done));
    }
}

// A crash's stack is shown down to the first function whose name starts with `instrbench_`.
[[gnu::noinline]] void instrbench_invoke(Kernel kernel, const Call& call) {
    const int64_t* n = call.integers.data();
    const float* f = call.floats.data();
    static Stack rest;
    std::memcpy(&rest, n + REGISTERS, sizeof rest);
    kernel(n[0], n[1], n[2], n[3], n[4], n[5], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], rest);
}

}  // namespace

void instrbench_loop(const instrbench_driver* driver) try {
    // Binding is lazy so that only a kernel that really calls into libtorch has to wait for it.
    void* library = dlopen(instrbench_job_file("kernel"), RTLD_LAZY);
    auto kernel = reinterpret_cast<Kernel>(library ? dlsym(library, "kernel") : nullptr);
    if (!kernel) fail(library ? 1 : UNDEFINED_SYMBOL, dlerror());
    std::ifstream job(instrbench_job_file("call"));
    Call call = read_call(job);
    while (driver->wants_setup()) {
        fill_buffers(call);
        while (driver->next_batch()) instrbench_invoke(kernel, call);  // A batch is one call.
    }
} catch (const std::exception& error) {
    fail(THREW, error.what());
} catch (...) {
    fail(THREW, "something that is not a std::exception");
}

void instrbench_empty_loop(const instrbench_driver* driver) {
    while (driver->wants_setup())
        while (driver->next_batch()) {}
}
