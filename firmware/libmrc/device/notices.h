/* A queue of events for the program. Its descriptor is readable while it holds any. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* What an event concerns. It lives on until each event that the program took has been acknowledged. */
struct subject {
    unsigned unacknowledged;
};

struct notice {
    struct notice *next;
    struct subject *subject; /* Null for the port and the device: the general ones. */
    int type;
};

struct notices {
    int fd, general_fd;
    bool ended;
    struct notice *first;
};

/* The caller holds the device's lock. Those that return a number return 0 or an errno. */
int notices_open(struct notices *queue);
void notices_close(struct notices *queue);
void notices_add(struct notices *queue, struct subject *subject, int type);
void notices_withdraw(struct notices *queue, const struct subject *subject);
/* Whoever waits, now or later, gets ENODEV. */
void notices_end(struct notices *queue);

/* Lets go of `lock` while it waits, which it does unless the program has made the descriptor non-blocking. */
int notices_take(struct notices *queue, pthread_mutex_t *lock, bool general, struct notice *taken);
