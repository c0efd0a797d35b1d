/* Several states of two models, each on a thread of its own, must agree with one another. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "a.h"
#include "b.h"

enum { N = 256, F = 96, THREADS = 4 };

static void *train(void *argument) {
    float *loss = argument, *x = malloc(N * F * sizeof *x);
    int32_t *labels = calloc(N, sizeof *labels);
    for (int k = 0; k < N * F; k++) x[k] = k % 7 - 3;
    a_state *a = a_open("a.weights", 1 + (int)*loss % 2);
    b_state *b = b_open("b.weights", 0);
    assert(a && b);
    for (int step = 0; step < 20; step++) {
        assert(b_train(b, x, labels, NULL) == 0);
        assert(a_train(a, x, labels, loss) == 0);
    }
    float before = *loss;
    labels[5] = 10;
    assert(a_train(a, x, labels, loss) > 0 && *loss == before);
    assert(a_save(a, "saved.weights") == 0 && a_save(a, "missing/saved.weights") == -1);
    a_close(a), b_close(b), free(x), free(labels);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    float losses[THREADS] = {0, 1, 2, 3};
    assert(!a_open("b.weights", 1) && !a_open("none", 1) && !a_open(".", 1) && !a_open(NULL, 1));
    a_close(NULL);
    for (int k = 0; k < THREADS; k++) pthread_create(threads + k, NULL, train, losses + k);
    for (int k = 0; k < THREADS; k++) pthread_join(threads[k], NULL);
    for (int k = 1; k < THREADS; k++) assert(losses[k] == losses[0]);
    printf("%a\n", losses[0]);
    return 0;
}
