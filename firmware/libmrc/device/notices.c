#include "notices.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

int notices_open(struct notices *queue)
{
    *queue = (struct notices){.fd = eventfd(0, EFD_CLOEXEC)};
    if (queue->fd < 0)
        return errno;
    queue->general_fd = eventfd(0, EFD_CLOEXEC);

    int error = queue->general_fd < 0 ? errno : 0;

    if (error)
        close(queue->fd);
    return error;
}

static struct notice **find(struct notices *queue, bool general)
{
    struct notice **place = &queue->first;

    while (general && *place && (*place)->subject)
        place = &(*place)->next;
    return place;
}

static void make_unreadable(int fd)
{
    eventfd_t count;

    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0)
        eventfd_read(fd, &count);
}

static void unlink_notice(struct notices *queue, struct notice **place)
{
    struct notice *notice = *place;

    *place = notice->next;
    if (!queue->first)
        make_unreadable(queue->fd);
    if (!notice->subject && !*find(queue, true))
        make_unreadable(queue->general_fd);
    free(notice);
}

void notices_close(struct notices *queue)
{
    while (queue->first)
        unlink_notice(queue, &queue->first);
    close(queue->fd);
    close(queue->general_fd);
}

void notices_add(struct notices *queue, struct subject *subject, int type)
{
    struct notice **end = &queue->first;

    while (*end)
        end = &(*end)->next;
    *end = malloc(sizeof **end);
    if (!*end)
        return;
    **end = (struct notice){.subject = subject, .type = type};
    eventfd_write(queue->fd, 1);
    if (!subject)
        eventfd_write(queue->general_fd, 1);
}

void notices_withdraw(struct notices *queue, const struct subject *subject)
{
    for (struct notice **place = &queue->first; *place;) {
        if ((*place)->subject == subject)
            unlink_notice(queue, place);
        else
            place = &(*place)->next;
    }
}

void notices_end(struct notices *queue)
{
    queue->ended = true;
    eventfd_write(queue->fd, 1);
    eventfd_write(queue->general_fd, 1);
}

int notices_take(struct notices *queue, pthread_mutex_t *lock, bool general, struct notice *taken)
{
    struct pollfd awaited = {.fd = general ? queue->general_fd : queue->fd, .events = POLLIN};

    while (!queue->ended && !*find(queue, general)) {
        if (fcntl(queue->fd, F_GETFL) & O_NONBLOCK)
            return EAGAIN;
        pthread_mutex_unlock(lock);

        int error = poll(&awaited, 1, -1) < 0 ? errno : 0;

        pthread_mutex_lock(lock);
        if (error)
            return error;
    }
    if (queue->ended)
        return ENODEV;

    struct notice **place = find(queue, general);

    *taken = **place;
    unlink_notice(queue, place);
    if (taken->subject)
        taken->subject->unacknowledged++;
    return 0;
}
