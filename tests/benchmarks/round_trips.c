/* round_trips STEP LOOP CHANNELS ECHO ROUNDS
 * Prints the seconds of a step, closed on a lag, and of a bare echo. They take turns in runs of 100.
 */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zmq.h>

#include "kernloop.h"

enum { RUN = 100, SETTLING_ROUNDS = 12 };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static int fail(const char *reason) { return fprintf(stderr, "%s\n", reason), 1; }

int main(int argc, char **argv) {
    if (argc != 6) return fail("usage: round_trips STEP LOOP CHANNELS ECHO ROUNDS");
    int n = atoi(argv[3]);
    char error[KERNLOOP_ERROR_SIZE], message[56] = {0};
    kernloop_options options = {argv[1], argv[2], .outputs = n, .inputs = n, .timeout = 80};
    kernloop *client = kernloop_open(&options, error);
    if (!client) return fail(error);
    void *echo = zmq_socket(zmq_ctx_new(), ZMQ_REQ);
    if (zmq_connect(echo, argv[4])) return fail("no echo");

    const double levels[] = {0.5, -0.3, 0.8, 0.1};
    double x[KERNLOOP_MAX_CHANNELS] = {0}, y[KERNLOOP_MAX_CHANNELS], r[KERNLOOP_MAX_CHANNELS];
    double ours[RUN], theirs[RUN];
    kernloop_result move;
    for (int round = -SETTLING_ROUNDS, k = 0; round < atoi(argv[5]); round++) {
        for (int i = 0; i < RUN; i++, k++) {
            for (int j = 0; j < n; j++)
                y[j] = x[j] + 0.007 * (drand48() - 0.5), r[j] = levels[k / 150 % 4];
            double began = now();
            if (kernloop_step(client, &(kernloop_sample){.y = y, .r = r}, &move))
                return fail(kernloop_error(client));
            ours[i] = now() - began;
            for (int j = 0; j < n; j++) x[j] += 0.08 * (move.u[j] * (1 + 0.1 * move.u[j]) - x[j]);
        }
        for (int i = 0; i < RUN; i++) {
            double began = now();
            zmq_send(echo, message, sizeof message, 0);
            zmq_recv(echo, message, sizeof message, 0);
            theirs[i] = now() - began;
        }
        for (int i = 0; i < RUN && round >= 0; i++) printf("%.9f %.9f\n", ours[i], theirs[i]);
    }
    kernloop_close(client);
    return move.status == KERNLOOP_OK ? 0 : fail("the loop did not end with the status ok");
}
