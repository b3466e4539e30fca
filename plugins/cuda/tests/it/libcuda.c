/* A stand-in for the CUDA driver, with the GPUs of config/example-machine.json.
 * Like the real one it reads CUDA_VISIBLE_DEVICES once, in cuInit, and refuses the child of a
 * process that has called that. It has no context calls. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 4, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101 };
static const int buses[GPUS] = {0x1a, 0x3a, 0x9a, 0xba};
static const char *const uuids[GPUS] = {"GPU-f0", "GPU-f1", "GPU-f2", "GPU-f3"};
static int visible[GPUS], count = -1;
static pid_t starter;

int cuInit(unsigned flags) {
    (void)flags;
#ifdef INIT_RESULT
    return INIT_RESULT;
#endif
    if (starter && starter != getpid())
        return NOT_INITIALIZED;
    if (count < 0) {
        starter = getpid();
        const char *given = getenv("CUDA_VISIBLE_DEVICES");
        char list[256];
        snprintf(list, sizeof list, "%s", given ? given : "0,1,2,3");
        count = 0;
        for (char *item = strtok(list, ","); item && count < GPUS; item = strtok(NULL, ","))
            for (int gpu = 0; gpu < GPUS; gpu++)
                if (item[0] == '0' + gpu || !strncmp(item, uuids[gpu], 6))
                    visible[count++] = gpu;
    }
    return count ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *out) {
    *out = count;
    return count < 0 ? NOT_INITIALIZED : 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < count ? 0 : INVALID_DEVICE;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    memset(uuid, 0xab, 16);
    uuid[0] = 0xf0 + visible[device];
    return 0;
}

#ifndef WITHOUT_BUS_ID
int cuDeviceGetPCIBusId(char *text, int length, int device) {
    snprintf(text, length, "0000:%02X:00.0", buses[visible[device]]);
    return 0;
}
#endif
