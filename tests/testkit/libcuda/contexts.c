/* Primary contexts, and each thread's stack of them. */
#include "standin.h"

enum { DEEPEST = 32 };
static context primaries[GPUS];
static __thread context *stack[DEEPEST];
static __thread int depth;

context *current(void) {
    return depth ? stack[depth - 1] : NULL;
}

static int push(context *pushed) {
    if (pushed < primaries || pushed >= primaries + GPUS)
        return INVALID_CONTEXT;
    if (depth == DEEPEST)
        violation("contexts are pushed and never popped");
    stack[depth++] = pushed;
    return 0;
}

int cuDevicePrimaryCtxRetain(context **out, int device) {
    NEEDS_DRIVER;
    if (!is_device(device))
        return INVALID_DEVICE;
    *out = &primaries[device];
    (*out)->device = device;
    (*out)->retains++;
    counters[RETAINS]++;
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    NEEDS_DRIVER;
    if (!is_device(device))
        return INVALID_DEVICE;
    *flags = 0;
    *is_active = primaries[device].retains > 0;
    return 0;
}

/* The last release takes the context's memory with it. */
int cuDevicePrimaryCtxRelease_v2(int device) {
    NEEDS_DRIVER;
    if (!is_device(device))
        return INVALID_DEVICE;
    context *released = &primaries[device];
    if (released->retains == 1)
        drain(released);
    if (!released->retains)
        return INVALID_CONTEXT;
    counters[RETAINS]--;
    if (--released->retains)
        return 0;
    for (region *each = regions, *next; each; each = next) {
        next = each->next;
        if (each->owner == released && each->kind != RESERVED && each->kind != POOL)
            remove_region(each, __func__);
    }
    return 0;
}

int cuCtxPushCurrent_v2(context *pushed) {
    NEEDS_DRIVER;
    return push(pushed);
}

int cuCtxPopCurrent_v2(context **out) {
    NEEDS_DRIVER;
    if (!depth)
        return INVALID_CONTEXT;
    if (out)
        *out = current();
    depth--;
    return 0;
}

int cuCtxSetCurrent(context *set) {
    NEEDS_DRIVER;
    depth -= depth > 0;
    return set ? push(set) : 0;
}

int cuCtxGetCurrent(context **out) {
    NEEDS_DRIVER;
    *out = current();
    return 0;
}

int cuCtxGetDevice(int *out) {
    NEEDS_CONTEXT;
    *out = current()->device;
    return 0;
}

int cuCtxSynchronize(void) {
    NEEDS_CONTEXT;
    drain(current());
    return 0;
}
