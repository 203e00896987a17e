/* Brings a simulated oven to 50 C. The loop's configuration is oven.toml.
 *
 *     cc example.c kernloop.c -lzmq -lm -o oven && ./oven tcp://127.0.0.1:5555
 */
#include <stdio.h>

#include "kernloop.h"

int main(int argc, char **argv) {
    const double sample_time = 2.0, setpoint = 50.0;
    double element = 21.0, temperature = 21.0;

    char error[KERNLOOP_ERROR_SIZE];
    kernloop_options options = {
        .address = argc > 1 ? argv[1] : "tcp://127.0.0.1:5555",
        .loop = "oven",
        .outputs = 1,
        .inputs = 1,
        .timeout = 10, /* a simulator can wait; a real plant takes a part of its sample time */
    };
    kernloop *client = kernloop_open(&options, error);
    if (!client) {
        fprintf(stderr, "%s\n", error);
        return 1;
    }
    for (int k = 0; k < 1500; k++) { /* a real plant would wait here for its next sample */
        kernloop_result move;
        if (kernloop_step(client, &(kernloop_sample){.y = &temperature, .r = &setpoint}, &move)) {
            fprintf(stderr, "%s\n", kernloop_error(client));
            kernloop_close(client);
            return 1;
        }
        temperature += sample_time * (element - temperature) / 60;
        element += sample_time * (21.0 + 0.6 * move.u[0] - element) / 20;
    }
    kernloop_close(client);
    printf("%.2f\n", temperature);
    return 0;
}
