/* An open device and its objects, as both libraries see them. One lock guards them all. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "link.h"
#include "notices.h"

#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* All planes together are one port. Each entry of its GID table holds the host's one address. */
#define PORT_NUMBER 1
#define GID_ENTRIES 4
/* The domain after the last has no region. A QP that takes no writes receives in it. */
#define DOMAINS ((1u << MRCNIC_REGION_PD_BITS) - 1)
#define MAX_WORK_REQUESTS (MRCNIC_MAX_RING_ENTRIES - 1)

struct device {
    struct verbs_context verbs;
    struct ibv_device description;
    struct device *next;
    unsigned opened;

    pthread_mutex_t lock;
    pthread_cond_t acknowledged;
    struct link link;
    struct nic nic;
    struct notices async_events;
    unsigned listeners; /* The threads that wait for one of those. */
    struct domain *domains[DOMAINS];
    bool port_is_up;
    unsigned empty_polls;

    bool claimed;
    int interrupts;
    pthread_t interrupt_thread;
};

struct domain {
    struct ibv_pd verbs;
    unsigned users;
};

/* The part of a CQ or a QP that events need. */
struct device_cq {
    struct subject subject;
    struct nic_cq nic;
    struct notices *channel;
};

struct device_qp {
    struct subject subject;
    struct nic_qp nic;
    bool stopped; /* By the program, which then wants no event. */
};

/* These take no lock. The program's signals do not reach the new thread. */
int start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
struct device *device_open(const struct ibv_device *description);
void device_close(struct device *device);
/* Waits for an async event, or for a `general` one. A thread may be cancelled here, or its device closed. */
int device_next_event(struct device *device, bool general, struct notice *notice);

/* For the others the caller holds the lock. Those that return a number return 0 or an errno. */
/* A host is claimed with the first ring or region. Until then any number of processes may have it open. */
int device_claim(struct device *device);
int device_make_ring(struct device *device, struct nic_ring *ring, uint32_t entries, size_t entry_size,
                     bool writable);
void device_free_ring(struct device *device, struct nic_ring *ring);
/* Gives an armed CQ its completion event. */
void device_notify(struct device_cq *cq);
/* Withdraws the subject's async events, and waits until the program has acknowledged all that it took. */
void device_forget(struct device *device, struct subject *subject);

static inline struct device *device_of(struct ibv_context *context)
{
    uintptr_t start = (uintptr_t)context - offsetof(struct device, verbs.context);

    /* Only a context of ours points to a description at that distance from itself. */
    if (!context || (uintptr_t)context->device != start + offsetof(struct device, description))
        return NULL;
    return (struct device *)start;
}

static inline void device_unlock(struct device **device)
{
    pthread_mutex_unlock(&(*device)->lock);
}

/* Holds the device's lock until the end of the enclosing block. */
#define LOCK(locked)                                                                                         \
    struct device *held __attribute__((cleanup(device_unlock))) = (locked);                                  \
    pthread_mutex_lock(&held->lock)

/* Verbs has three ways to fail. Each of them sets errno. */
static inline int errno_result(int error)
{
    return error ? errno = error : 0;
}

static inline int minus_one_result(int error)
{
    return errno_result(error) ? -1 : 0;
}

static inline void *null_result(int error)
{
    errno = error;
    return NULL;
}
