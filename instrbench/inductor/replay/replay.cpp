// Calls Inductor's kernels under Callgrind, each in a child of its own so that one fails alone.
//
//     replay SIMULATIONS LIBRARY
//
// LIBRARY, unless it is empty, is loaded once for the kernels that call into it. For each byte on
// stdin a child runs the file `job`, and stdout gets its process id and wait status. What the
// child prints goes to output.PID.
//
// A job is        KERNEL_LIBRARY newline  SECONDS  STORAGES BYTES...  ARGUMENTS ARGUMENT...
// An argument is  i INTEGER  |  f FLOAT  |  p STORAGE START BYTES HEX_PATTERN

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "instrbench_requests.h"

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

// A kernel that runs off the end of a buffer meets the guard, and crashes before it gives a count.
char* allocate(size_t size) {
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    size_t pages = (size + PAGE - 1) / PAGE * PAGE;
    void* area = mmap(nullptr, pages + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(area) + GUARD;
    if (area == MAP_FAILED || mprotect(start, pages, PROT_READ | PROT_WRITE)) {
        std::cerr << "There is not enough memory for its buffers.\n";
        _exit(1);
    }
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
    if (!(job >> value)) throw std::runtime_error("its job cannot be read");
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

// Its name marks where the stack of a crash leaves the kernel.
[[gnu::noinline]] void instrbench_invoke(Kernel kernel, const Call& call) {
    const int64_t* n = call.integers.data();
    const float* f = call.floats.data();
    static Stack rest;
    std::memcpy(&rest, n + REGISTERS, sizeof rest);
    kernel(n[0], n[1], n[2], n[3], n[4], n[5], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7], rest);
}

void stop_after(double seconds) {
    int64_t microseconds = std::max<int64_t>(1, seconds * 1e6);
    itimerval timer{{}, {microseconds / 1000000, microseconds % 1000000}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

int run(bool simulating) try {
    dup2(creat(("output." + std::to_string(getpid())).c_str(), 0600), STDERR_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    std::ifstream job("job");
    std::string path;
    std::getline(job, path);
    stop_after(next<double>(job));
    // Binding is lazy so that only a kernel that really calls into libtorch has to wait for it.
    void* library = dlopen(path.c_str(), RTLD_LAZY);
    auto kernel = reinterpret_cast<Kernel>(library ? dlsym(library, "kernel") : nullptr);
    if (!kernel) {
        std::cerr << dlerror() << '\n';
        return library ? 1 : UNDEFINED_SYMBOL;
    }
    Call call = read_call(job);
    if (simulating) INSTRBENCH_START_INSTRUMENTATION();  // so that the first call warms the caches
    fill_buffers(call);
    instrbench_invoke(kernel, call);  // It binds symbols, which costs thousands of instructions.
    fill_buffers(call);
    INSTRBENCH_START_INSTRUMENTATION();
    INSTRBENCH_ZERO();
    instrbench_invoke(kernel, call);
    INSTRBENCH_DUMP("kernel");
    INSTRBENCH_STOP_INSTRUMENTATION();
    return 0;
} catch (const std::exception& error) {
    std::cerr << std::string(error.what(), std::strcspn(error.what(), "\n"));
    return THREW;
} catch (...) {
    std::cerr << "something that is not a std::exception";
    return THREW;
}

}  // namespace

int main(int, char** argv) {
    if (*argv[2] && !dlopen(argv[2], RTLD_LAZY | RTLD_GLOBAL)) {
        std::cerr << dlerror() << '\n';
        return 1;
    }
    // This loop allocates nothing, so every child has the same heap whatever ran before it.
    for (char request; read(STDIN_FILENO, &request, 1) == 1;) {
        pid_t child = fork();
        if (child == 0) _exit(run(std::stoi(argv[1])));
        int status;
        if (child < 0 || waitpid(child, &status, 0) < 0) {
            std::cerr << "cannot start a child: " << std::strerror(errno) << '\n';
            return 1;
        }
        std::string answer = std::to_string(child) + ' ' + std::to_string(status);
        if (write(STDOUT_FILENO, answer.data(), answer.size()) < 0) return 1;
    }
}
