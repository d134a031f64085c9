#include <stdexcept>

#include "instrbench.h"

#define WORK(turns) for (int i = 0; i < turns; i++) keep(i)

namespace geo {
__attribute__((noinline)) void area(const char *) { WORK(1000); }
__attribute__((noinline)) void area(int) { WORK(2000); area(""); keep(0); }

__attribute__((noinline)) void load(char *) { WORK(500); }
__attribute__((noinline)) void load(char *, int) { WORK(700); }

template <class T> __attribute__((noinline)) void scale(T) { WORK(3000); }

struct Box {
    __attribute__((noinline)) int size(int n) const
    {
        if (n > 5)
            throw std::runtime_error("a cold part");
        WORK(4000);
        return n;
    }
};
}

int main(int argc, char **argv)
{
    geo::load(*argv);
    geo::load(*argv, argc);
    geo::area(argc);
    geo::scale(argc);
    geo::scale(argc * 0.5);
    keep(geo::Box().size(argc));
}
