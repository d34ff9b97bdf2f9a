/* Velocity Verlet in a periodic box, with forces from the model that dynamics_in_c.py compiles.
 * Prints the time, the potential and kinetic energy, and the number of pairs, for each step. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "potential.h"

enum { SIDE = 6, ATOMS = SIDE * SIDE * SIDE, MOST_PAIRS = ATOMS * (ATOMS - 1) };
static const float SPACING = 1.12f, CUTOFF = 2.5f, SKIN = 0.3f, TIME_STEP = 0.003f;

static float positions[ATOMS][3], velocities[ATOMS][3], listed_at[ATOMS][3], shifts[MOST_PAIRS][3];
static int64_t first[MOST_PAIRS], second[MOST_PAIRS], pairs;

static void list_neighbours(void) {
    const float box = SIDE * SPACING;
    pairs = 0;
    for (int i = 0; i < ATOMS; i++) {
        for (int k = 0; k < 3; k++) listed_at[i][k] = positions[i][k];
        for (int j = 0; j < ATOMS; j++) {
            float square = 0;
            for (int k = 0; k < 3; k++) {
                float gap = positions[j][k] - positions[i][k];
                shifts[pairs][k] = -box * rintf(gap / box);
                square += (gap + shifts[pairs][k]) * (gap + shifts[pairs][k]);
            }
            if (i != j && square < (CUTOFF + SKIN) * (CUTOFF + SKIN))
                first[pairs] = i, second[pairs++] = j;
        }
    }
}

static int is_list_stale(void) {
    for (int i = 0; i < ATOMS; i++) {
        float square = 0;
        for (int k = 0; k < 3; k++) square += powf(positions[i][k] - listed_at[i][k], 2);
        if (square > SKIN * SKIN / 4) return 1;
    }
    return 0;
}

/* The forces belong to the context, and last until its next run. */
static const float *forces_now(potential_context *model, float *energy) {
    if (pairs == 0 || is_list_stale()) list_neighbours();
    potential_array outputs[potential_OUTPUTS], inputs[potential_INPUTS] = {
        [potential_INPUT_positions] = {positions, 2, {ATOMS, 3}},
        [potential_INPUT_first] = {first, 1, {pairs}},
        [potential_INPUT_second] = {second, 1, {pairs}},
        [potential_INPUT_shifts] = {shifts, 2, {pairs, 3}},
    };
    if (potential_run(model, inputs, outputs)) {
        fprintf(stderr, "%s\n", potential_error(model));
        exit(1);
    }
    *energy = *(float *)outputs[potential_OUTPUT_energy].data;
    return outputs[potential_OUTPUT_forces].data;
}

/* Half a step of the velocities. Returns the kinetic energy. */
static double kick(const float *forces) {
    double kinetic = 0;
    for (int i = 0; i < ATOMS; i++)
        for (int k = 0; k < 3; k++) {
            velocities[i][k] += TIME_STEP / 2 * forces[3 * i + k];
            kinetic += velocities[i][k] * velocities[i][k] / 2;
        }
    return kinetic;
}

int main(int argc, char **argv) {
    int steps = argc > 1 ? atoi(argv[1]) : 1000;
    for (int i = 0; i < ATOMS; i++)
        for (int k = 0, site = i; k < 3; k++, site /= SIDE) {
            positions[i][k] = SPACING * (site % SIDE);
            velocities[i][k] = 3.0f * rand() / RAND_MAX - 1.5f;
        }
    potential_context *model = potential_create(0);
    float energy;
    const float *forces = forces_now(model, &energy);
    for (int step = 1; step <= steps; step++) {
        kick(forces);
        for (int i = 0; i < ATOMS; i++)
            for (int k = 0; k < 3; k++) positions[i][k] += TIME_STEP * velocities[i][k];
        forces = forces_now(model, &energy);
        printf("%g %.6f %.6f %ld\n", step * TIME_STEP, energy, kick(forces), (long)pairs);
    }
    potential_destroy(model);
    return 0;
}
