/* Streams a signal through an LSTM from C, in chunks of any length. A state carries the LSTM's
 * memory from each chunk to the next.
 *
 * usage: stream FILE.supple, compiled from stream.sir */
#include <stdio.h>
#include <stdlib.h>

#include "vm/c_api.h"

static void check(supple_status status) {
  if (status == SUPPLE_OK) return;
  fprintf(stderr, "error: %s\n", supple_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  supple_executable* model = NULL;
  supple_vm* vm = NULL;
  supple_state* state = NULL;
  check(supple_load(argc > 1 ? argv[1] : "stream.supple", &model));
  check(supple_vm_create(model, NULL, &vm));
  check(supple_state_create(vm, NULL, NULL, 0, &state)); /* h and c start as zeros */

  /* Pairs of (bit, write). The second chunk writes nothing, so it shows what the first stored. */
  float signal[][2] = {{0, 1}, {1, 0}, {1, 1}, {0, 0}, {0, 0}, {0, 0}, {0, 1}, {1, 0}, {1, 0}};
  const int64_t lengths[] = {3, 2, 4};
  int64_t start = 0;
  printf("latched:");
  for (int i = 0; i < 3; start += lengths[i++]) {
    float y[4];
    const int64_t chunk_shape[] = {lengths[i], 2};
    const supple_tensor chunk = {SUPPLE_F32, 2, chunk_shape, signal[start], NULL};
    const supple_tensor output = {SUPPLE_F32, 1, &lengths[i], y, NULL};
    check(supple_call_into(vm, "main", state, &chunk, 1, &output, 1));
    putchar(' ');
    for (int64_t t = 0; t < lengths[i]; ++t) putchar(y[t] > 0 ? '1' : '0');
  }
  putchar('\n');

  supple_state_free(state);
  supple_vm_free(vm);
  supple_executable_free(model);
  return 0;
}
