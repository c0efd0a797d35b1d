/* Predict with the model that train.py exported, train it further, and save it.
 *
 *     python train.py && cc main.c digits/digits.o -I digits -lm -pthread -o digits/main
 *     cd digits && ./main
 */
#include <stdio.h>

#include "digits.h"

enum { BATCHES = 56, BATCH = 32 };
static struct { float images[BATCHES][BATCH * 64]; int32_t labels[BATCHES][BATCH]; } data;

static void report(digits_state *model) {
    int32_t guesses[BATCH], right = 0;
    for (int b = 0; b < BATCHES; b++) {
        digits_predict(model, data.images[b], guesses);
        for (int k = 0; k < BATCH; k++) right += guesses[k] == data.labels[b][k];
    }
    printf("%d of %d right\n", right, BATCHES * BATCH);
}

int main(void) {
    FILE *file = fopen("samples", "rb");
    digits_state *model = digits_open("digits.weights", 0);
    if (!model || !file || fread(&data, sizeof data, 1, file) != 1 || fclose(file)) return 1;
    report(model);
    float loss;
    for (int step = 0; step < 10 * BATCHES; step++)
        if (digits_train(model, data.images[step % BATCHES], data.labels[step % BATCHES], &loss))
            return 2;
    report(model);
    int failed = digits_save(model, "trained.weights");
    digits_close(model);
    return failed;
}
