/* A stand-in for libcuda.so.1 that runs verify's one kernel on the CPU.
   It has the GPUs of the NVML stand-in, and is steered by the same kind of variable. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int current;

static const char *gpu(int ordinal) {
    char name[32];
    snprintf(name, sizeof name, "STUB_GPU%d", ordinal);
    return getenv(name);
}

/* STUB_KERNEL<n> is what goes wrong on that GPU: "crash", "hang", "wrong" or an error code. */
static const char *fault(void) {
    char name[32];
    snprintf(name, sizeof name, "STUB_KERNEL%d", current);
    return getenv(name) ? getenv(name) : "";
}

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (getenv("STUB_CUINIT")) return atoi(getenv("STUB_CUINIT"));
    return !gpu(0) || (visible && (!*visible || *visible == '-')) ? 100 : 0;
}
int cuDriverGetVersion(int *out) { *out = atoi(getenv("STUB_CUDA")); return 0; }
int cuDeviceGetCount(int *out) {
    for (*out = 0; gpu(*out); ++*out) {}
    return 0;
}
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return gpu(ordinal) ? 0 : 101; }
int cuDeviceGetName(char *out, int size, int device) {
    return sscanf(gpu(device), "%*d %*d %*d %63[^\n]", out) != 1;
}
int cuDeviceGetAttribute(int *out, int attribute, int device) {
    return sscanf(gpu(device), attribute == 75 ? "%d" : "%*d %d", out) != 1;
}
int cuDeviceGetUuid(unsigned char *out, int device) {
    memset(out, 0, 16);
    out[15] = device;
    return 0;
}
int cuDeviceTotalMem_v2(size_t *out, int device) { *out = 16ULL << 30; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { current = device; return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return atoi(fault()); }

/* Each entry of the tests' fatbins has a header of 64 bytes. PTX from version 9.1 on is too new. */
static int load_fatbin(const char *image) {
    int major, minor, status = 209;
    if (!memcmp(image + 80, "damaged", 7)) return 200;
    sscanf(gpu(current), "%d %d", &major, &minor);
    const char *end = image + 16 + *(uint64_t *)(image + 8);
    for (const char *at = image + 16; at < end; at += 64 + *(uint64_t *)(at + 8)) {
        int arch = *(uint32_t *)(at + 28), isa = at[26] * 10 + at[24];
        if (arch > major * 10 + minor) continue;
        if (at[0] == 2 ? arch / 10 == major : isa < 91) return 0;
        if (at[0] == 1) status = 222;
    }
    return status;
}
int cuModuleLoadData(void **module, const char *image) {
    *module = strdup(image);
    return *(uint32_t *)image == 0xBA55ED50 ? load_fatbin(image) : 0;
}
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(void **function, const char *module, const char *name) {
    return strstr(module, name) ? 0 : 500;
}
int cuMemAlloc_v2(void **out, size_t size) { *out = malloc(size); return 0; }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { memcpy(to, from, size); return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = 16ULL << 30; return 0; }

int cuLaunchKernel(void *function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, void **parameters, void **extra) {
    uint32_t *out = *(uint32_t **)parameters[0];
    if (!strcmp(fault(), "crash")) raise(SIGSEGV);
    if (!strcmp(fault(), "hang")) sleep(100000);
    for (uint32_t i = 0; i < blocks * threads; i++) out[i] = i * i + 7;
    if (!strcmp(fault(), "wrong")) out[200] ^= 1;
    return 0;
}
