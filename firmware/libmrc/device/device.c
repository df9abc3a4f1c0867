/* Opening and claiming a device, and turning its interrupts into events. */
#include "device.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define EVENT_ENTRIES 4096
#define NAK_INVALID_REQUEST 0x61
#define NAK_ACCESS_ERROR 0x62

static enum ibv_event_type failure_type(uint32_t syndrome)
{
    switch (syndrome) {
    case NAK_INVALID_REQUEST:
        return IBV_EVENT_QP_REQ_ERR;
    case NAK_ACCESS_ERROR:
        return IBV_EVENT_QP_ACCESS_ERR;
    default:
        return IBV_EVENT_QP_FATAL;
    }
}

/* The events about paths are the controller's, and no program's. */
static void on_event(struct nic *nic, enum mrcnic_event event, void *subject, uint32_t data)
{
    struct device *device = CONTAINER_OF(nic, struct device, nic);
    struct notices *queue = &device->async_events;

    if (event == MRCNIC_EVENT_QP_FAILED) {
        struct device_qp *qp = CONTAINER_OF(subject, struct device_qp, nic);

        if (!qp->stopped)
            notices_add(queue, &qp->subject, failure_type(data));
    } else if (event == MRCNIC_EVENT_CQ_OVERFLOW) {
        notices_add(queue, &CONTAINER_OF(subject, struct device_cq, nic)->subject, IBV_EVENT_CQ_ERR);
    } else if (event == MRCNIC_EVENT_PORTS && device->port_is_up != (data != 0)) {
        device->port_is_up = data != 0;
        notices_add(queue, NULL, data ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    }
}

void device_notify(struct device_cq *cq)
{
    if (cq->nic.armed)
        notices_add(cq->channel, &cq->subject, 0);
    cq->nic.armed = false;
}

/* When the server has gone, every sleeper is woken, and learns of it by polling. */
static void serve_interrupt(struct device *device, bool ended)
{
    LOCK(device);
    struct nic *nic = &device->nic;

    device->link.ended |= ended;
    for (uint32_t row = 0; row < nic->cqs.rows; row++) {
        struct nic_cq *cq = nic->cqs.users[row];

        if (cq && cq != &nic->events && (ended || !nic_cq_is_empty(cq)))
            device_notify(CONTAINER_OF(cq, struct device_cq, nic));
    }
    nic_serve_interrupt(nic);
    if (ended)
        notices_add(&device->async_events, NULL, IBV_EVENT_DEVICE_FATAL);
}

static void *serve_interrupts(void *argument)
{
    struct device *device = argument;
    char bytes[64];

    for (bool ended = false; !ended;) {
        ended = TEMP_FAILURE_RETRY(read(device->interrupts, bytes, sizeof bytes)) <= 0;
        serve_interrupt(device, ended);
    }
    return NULL;
}

int start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int error = pthread_create(thread, NULL, run, argument);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int device_claim(struct device *device)
{
    struct nic_ring events;
    uint32_t generation;

    if (device->claimed || device->link.ended)
        return device->link.ended ? ENODEV : 0;

    int error = link_claim(&device->link, &generation, &device->interrupts);

    if (error)
        return error;
    error = device_make_ring(device, &events, EVENT_ENTRIES, MRCNIC_CQE_SIZE, true);
    if (!error) {
        nic_start(&device->nic, events, generation);
        device->port_is_up = nic_ports_up(&device->nic) != 0;
        error = start_thread(&device->interrupt_thread, serve_interrupts, device);
    }
    if (error) { /* A claim cannot be made twice, so give the host back. */
        device_free_ring(device, &events);
        close(device->interrupts);
        shutdown(device->link.socket, SHUT_RDWR);
        device->link.ended = true;
    }
    device->claimed = !error;
    return error;
}

int device_make_ring(struct device *device, struct nic_ring *ring, uint32_t entries, size_t entry_size,
                     bool writable)
{
    size_t size = entries * entry_size;
    void *bytes = NULL;
    int error = posix_memalign(&bytes, MRCNIC_RING_ALIGNMENT, size);

    *ring = (struct nic_ring){.entries = entries};
    if (!error)
        error = link_map(&device->link, memset(bytes, 0, size), size, writable, &ring->bus_address);
    if (error)
        free(bytes);
    else
        ring->bytes = bytes;
    return error;
}

void device_free_ring(struct device *device, struct nic_ring *ring)
{
    if (ring->bytes)
        link_unmap(&device->link, ring->bus_address);
    free(ring->bytes);
}

void device_forget(struct device *device, struct subject *subject)
{
    notices_withdraw(&device->async_events, subject);
    while (subject->unacknowledged)
        pthread_cond_wait(&device->acknowledged, &device->lock);
}

static void stop_listening(void *argument)
{
    struct device *device = argument;
    LOCK(device);

    device->listeners--;
    pthread_cond_broadcast(&device->acknowledged);
}

int device_next_event(struct device *device, bool general, struct notice *notice)
{
    int error;

    pthread_cleanup_push(stop_listening, device);
    pthread_mutex_lock(&device->lock);
    device->listeners++;
    error = notices_take(&device->async_events, &device->lock, general, notice);
    pthread_mutex_unlock(&device->lock);
    pthread_cleanup_pop(true);
    return error;
}

static void dismiss_listeners(struct device *device)
{
    LOCK(device);

    notices_end(&device->async_events);
    while (device->listeners)
        pthread_cond_wait(&device->acknowledged, &device->lock);
}

struct device *device_open(const struct ibv_device *description)
{
    struct device *device = calloc(1, sizeof *device);
    int error = device ? link_open(&device->link, description->dev_path) : ENOMEM;

    if (error) {
        free(device);
        return null_result(error);
    }
    device->nic.bus = &device->link.bus;
    device->nic.on_event = on_event;

    enum nic_match match = nic_identify(&device->nic);

    if (match != NIC_KNOWN)
        error = match == NIC_ABSENT ? ENODEV : EPROTONOSUPPORT;
    else
        error = notices_open(&device->async_events);
    if (error) {
        link_close(&device->link);
        free(device);
        return null_result(error);
    }
    device->description = *description;
    device->verbs.sz = sizeof device->verbs;
    device->verbs.context = (struct ibv_context){
        .device = &device->description,
        .cmd_fd = -1,
        .async_fd = device->async_events.fd,
        .num_comp_vectors = 1,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .abi_compat = __VERBS_ABI_IS_EXTENDED,
    };
    pthread_mutex_init(&device->lock, NULL);
    pthread_cond_init(&device->acknowledged, NULL);
    return device;
}

/* The server ends the interrupt line once the NIC can reach nothing more of this process. */
void device_close(struct device *device)
{
    dismiss_listeners(device);
    shutdown(device->link.socket, SHUT_WR);
    if (device->claimed) {
        pthread_join(device->interrupt_thread, NULL);
        close(device->interrupts);
        free(device->nic.events.ring.bytes);
    }
    link_close(&device->link);
    notices_close(&device->async_events);
    pthread_cond_destroy(&device->acknowledged);
    pthread_mutex_destroy(&device->lock);
    free(device);
}
