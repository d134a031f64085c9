/* What a compiled benchmark exports, in any language. jobs.h shows the loop that each runs. */
#ifndef INSTRBENCH_DRIVER_H
#define INSTRBENCH_DRIVER_H

#ifdef __cplusplus
extern "C" {
#endif

struct instrbench_driver {
    int (*wants_setup)(void);
    long (*next_batch)(void);
};

__attribute__((visibility("default"))) void instrbench_loop(const struct instrbench_driver *);
__attribute__((visibility("default"))) void instrbench_empty_loop(const struct instrbench_driver *);

#ifdef __cplusplus
}
#endif

#endif
