#include "ev_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

struct ev_queue {
    struct device *device;
    struct device_cq *cq;
    struct link link;
    pthread_t thread;
    bool ended;
    uint32_t entries, first, count, dropped;
    struct mrc_ctl_ev_event events[];
};

void ev_queue_notify(struct ev_queue *queue)
{
    if (queue->count || queue->ended)
        device_notify(queue->cq);
}

/* A null `event` says that no more will come. */
static void keep(struct ev_queue *queue, const struct mrc_ctl_ev_event *event)
{
    LOCK(queue->device);

    if (!event) {
        queue->ended = true;
    } else if (queue->count == queue->entries) {
        queue->dropped += 1 + event->drop_count;
    } else {
        struct mrc_ctl_ev_event *place = &queue->events[(queue->first + queue->count++) % queue->entries];

        *place = *event;
        place->drop_count += queue->dropped;
        queue->dropped = 0;
    }
    ev_queue_notify(queue);
}

static void *listen_to_server(void *argument)
{
    struct ev_queue *queue = argument;
    struct mrc_ctl_ev_event event;

    while (!queue->link.ended) {
        link_read(&queue->link, &(struct call){.unread = sizeof event}, &event, sizeof event);
        keep(queue, queue->link.ended ? NULL : &event);
    }
    return NULL;
}

int ev_queue_open(struct ev_queue **result, struct device *device, struct device_cq *cq, int entries)
{
    struct ev_queue *queue = malloc(sizeof *queue + (size_t)entries * sizeof *queue->events);

    if (!queue)
        return ENOMEM;
    *queue = (struct ev_queue){.device = device, .cq = cq, .entries = (uint32_t)entries};

    int error = link_open(&queue->link, device->description.dev_path);

    if (!error && ((error = link_call(&queue->link, &(struct call){.kind = REQUEST_WATCH})) ||
                   (error = start_thread(&queue->thread, listen_to_server, queue))))
        link_close(&queue->link);
    if (error)
        free(queue);
    else
        *result = queue;
    return error;
}

static void disarm(struct ev_queue *queue)
{
    LOCK(queue->device);

    queue->cq->nic.armed = false;
}

void ev_queue_close(struct ev_queue *queue)
{
    disarm(queue);
    shutdown(queue->link.socket, SHUT_RDWR);
    pthread_join(queue->thread, NULL);
    link_close(&queue->link);
    free(queue);
}

int ev_queue_take(struct ev_queue *queue, int most, void *events, size_t size)
{
    int taken = 0;

    for (; taken < most && queue->count; taken++, queue->count--) {
        memcpy((char *)events + (size_t)taken * size, &queue->events[queue->first], size);
        queue->first = (queue->first + 1) % queue->entries;
    }
    return !taken && queue->ended ? -errno_result(ENODEV) : taken;
}
