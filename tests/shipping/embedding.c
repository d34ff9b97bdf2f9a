/* Uses two models in one program. It is linked with --wrap, to count and to refuse allocations. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cloud.h"
#include "wide.h"

#define CHECK(x) \
    if (!(x)) fprintf(stderr, "line %d: %s\n", __LINE__, #x), exit(1)

static __thread long allocations, refused = -1;

#ifdef __cplusplus
extern "C" {
#endif
void *__real_malloc(size_t), *__real_realloc(void *, size_t), *__real_aligned_alloc(size_t, size_t);
void *__wrap_malloc(size_t n) { return allocations++ == refused ? NULL : __real_malloc(n); }
void *__wrap_realloc(void *old, size_t n) {
    return allocations++ == refused ? NULL : __real_realloc(old, n);
}
void *__wrap_aligned_alloc(size_t alignment, size_t n) {
    return allocations++ == refused ? NULL : __real_aligned_alloc(alignment, n);
}
#ifdef __cplusplus
}
#endif

/* The inputs are allocated at their exact size, so that valgrind sees any read past them. */
static int run(cloud_context *context, int64_t rows, int64_t pick, double *checksum) {
    double *points = (double *)__real_malloc(rows * 9 * sizeof(double));
    cloud_array inputs[cloud_INPUTS] = {{points, 2, {rows, 9}}, {&pick, 0, {0}}};
    cloud_array outputs[cloud_OUTPUTS];
    for (int64_t i = 0; i < rows * 9; i++) points[i] = sin((double)(i * i));
    int status = cloud_run(context, inputs, outputs);
    free(points);
    *checksum = 0;
    for (int k = 0; k < cloud_OUTPUTS && !status; k++) {
        int64_t count = 1;
        for (int axis = 0; axis < outputs[k].rank; axis++) count *= outputs[k].shape[axis];
        for (int64_t i = 0; i < count; i++) *checksum += ((double *)outputs[k].data)[i];
    }
    return status;
}

static void *run_alone(void *checksum) {
    cloud_context *context = cloud_create(2);
    CHECK(run(context, 1201, 0, (double *)checksum) == 0);
    cloud_destroy(context);
    return NULL;
}

int main(void) {
    const int64_t sizes[] = {0, 1, 7, 70, 1201};
    double expected, again, others[2];
    cloud_context *context = cloud_create(2);
    for (int i = 0; i < 5; i++) {
        CHECK(run(context, sizes[i], 0, &expected) == 0);
        printf("%.17g\n", expected);
        long before = allocations;
        for (int j = i; j >= 0; j--) CHECK(run(context, sizes[j], 0, &again) == 0);
        CHECK(allocations == before);
    }
    CHECK(run(context, 70, 9, &again) == cloud_ERROR_INDEX);
    CHECK(strstr(cloud_error(context), "index 9 is out of range"));
    CHECK(cloud_run(context, NULL, NULL) == cloud_ERROR_INPUT && cloud_run(NULL, NULL, NULL));
    CHECK(run(context, 1201, 0, &again) == 0 && again == expected && !*cloud_error(context));

    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, run_alone, &others[i]);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    CHECK(others[0] == expected && others[1] == expected);

    /* Each allocation of a first run fails in turn. */
    CHECK(run(context, 70, 0, &expected) == 0);
    for (int failing = 0, status = 1; status; failing++) {
        refused = allocations + failing;
        cloud_context *starved = cloud_create(1);
        CHECK(!starved == !failing);
        status = run(starved, 70, 0, &again);
        refused = -1;
        if (status) CHECK(strstr(cloud_error(starved), "memory"));
        if (starved) CHECK(run(starved, 70, 0, &again) == 0 && again == expected);
        cloud_destroy(starved);
    }
    cloud_destroy(context);

    float x[2] = {1, 2};
    wide_context *other = wide_create(0);
    wide_array both = {x, 1, {2}};
    if (wide_run(other, &both, &both) == 0 && wide_run(other, &both, &both) == 0)
        printf("%g %g\n", ((float *)both.data)[0], ((float *)both.data)[1]);
    else
        puts(wide_error(other));
    wide_destroy(other);
    return 0;
}
