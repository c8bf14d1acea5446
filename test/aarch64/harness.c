/* Runs the programs of the object code that it is linked with, on memory that it shares with a test.

   usage: harness MEMORY THREADS
   It prints where it mapped the file MEMORY. Then each line that it reads gives a program and the address of a
   profile, or 0. It runs the program on the slots at the start of that file, and answers with an empty line.
   The layout of the control block is defined on the compiler's command line. */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int64_t vyrec_run(void *control, int64_t program, void *slots, int64_t workers, void *profile);
int64_t vyrec_help(void *control, int64_t worker);

static _Alignas(64) char control[CONTROL_BYTES], counters[COUNTER_BYTES];

static void *help(void *worker) {
    for (;;) {
        vyrec_help(control, (intptr_t)worker);
        usleep(1000);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int file = open(argv[1], O_RDWR), threads = atoi(argv[2]), program;
    void *memory = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) return perror(argv[1]), 1;
    memcpy(control + COUNTERS, &(void *){counters}, sizeof(void *));
    pthread_t helper;
    for (intptr_t number = 1; number < threads; number++)
        if (pthread_create(&helper, NULL, help, (void *)number)) return 1;
    setlinebuf(stdout);
    printf("%p\n", memory);
    for (void *profile; scanf("%d %p", &program, &profile) == 2;) {
        vyrec_run(control, program, memory, threads, profile);
        puts("");
    }
    return 0;
}
