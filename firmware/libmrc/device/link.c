#include "link.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Both are little-endian on the socket. */
struct request {
    uint32_t kind, a;
    uint64_t b, c;
};

struct reply {
    uint32_t error, length;
    uint64_t value;
};

/* Room for one file descriptor beside a message. */
union attachment {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static struct request request(uint32_t kind, uint32_t a, uint64_t b, uint64_t c)
{
    return (struct request){htole32(kind), htole32(a), htole64(b), htole64(c)};
}

/* `file` goes with it, unless it is negative. */
static void transmit(struct link *link, const void *bytes, size_t length, int file)
{
    union attachment attachment = {.bytes = {0}};
    struct iovec rest = {(void *)bytes, length};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};

    if (file >= 0) {
        attachment.header.cmsg_len = CMSG_LEN(sizeof file);
        attachment.header.cmsg_level = SOL_SOCKET;
        attachment.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&attachment.header), &file, sizeof file);
        message.msg_control = &attachment;
        message.msg_controllen = sizeof attachment;
    }
    while (rest.iov_len && !link->ended) {
        ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(link->socket, &message, MSG_NOSIGNAL));

        link->ended = sent < 0;
        if (sent > 0)
            rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
        message.msg_controllen = 0;
    }
}

/* `file`, unless it is null, gets the descriptor that comes with it. */
static void receive(struct link *link, void *bytes, size_t length, int *file)
{
    struct iovec rest = {bytes, length};

    while (rest.iov_len && !link->ended) {
        union attachment attachment;
        struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1, .msg_control = &attachment};

        message.msg_controllen = file ? sizeof attachment : 0;
        ssize_t got = TEMP_FAILURE_RETRY(recvmsg(link->socket, &message, MSG_CMSG_CLOEXEC));

        link->ended = got <= 0;
        if (got > 0)
            rest = (struct iovec){(char *)rest.iov_base + got, rest.iov_len - (size_t)got};
        if (got > 0 && file && CMSG_FIRSTHDR(&message))
            memcpy(file, CMSG_DATA(&attachment.header), sizeof *file);
    }
}

/* Takes the head of a reply, and in `*file`, unless that is null, the descriptor that comes with it. */
static int await(struct link *link, struct reply *reply, int *file)
{
    *reply = (struct reply){0};
    if (file)
        *file = -1;
    receive(link, reply, sizeof *reply, file);
    *reply = (struct reply){le32toh(reply->error), le32toh(reply->length), le64toh(reply->value)};
    return link->ended ? ENODEV : (int)reply->error;
}

/* Sends a request with `*file`, which may be null, and awaits its reply. */
static int ask(struct link *link, struct request question, struct reply *reply, int *file)
{
    transmit(link, &question, sizeof question, file ? *file : -1);
    return await(link, reply, file);
}

int link_call(struct link *link, struct call *call)
{
    size_t length = call->sent[0].iov_len + call->sent[1].iov_len;
    struct request question = request(call->kind, (uint32_t)length, call->b, call->c);
    struct reply reply;

    if (length > MAX_PAYLOAD_BYTES)
        return E2BIG;
    transmit(link, &question, sizeof question, -1);
    for (int part = 0; part < 2; part++)
        transmit(link, call->sent[part].iov_base, call->sent[part].iov_len, -1);

    int error = await(link, &reply, NULL);

    call->unread = error ? 0 : reply.length;
    return error;
}

void link_read(struct link *link, struct call *call, void *bytes, size_t length)
{
    char skipped[256];

    length = MIN(length, call->unread);
    call->unread -= length;
    if (bytes)
        receive(link, bytes, length, NULL);
    for (; !bytes && length; length -= MIN(length, sizeof skipped))
        receive(link, skipped, MIN(length, sizeof skipped), NULL);
}

static void receive_words(struct link *link, uint32_t *words, unsigned count)
{
    receive(link, words, count * sizeof *words, NULL);
    for (unsigned i = 0; i < count; i++)
        words[i] = link->ended ? UINT32_MAX : le32toh(words[i]);
}

static void receive_context(struct link *link, struct mrcnic_qp_context *context)
{
    uint32_t words[MRCNIC_QP_CONTEXT_WORDS];

    receive_words(link, words, MRCNIC_QP_CONTEXT_WORDS);
    mrcnic_qp_context_unpack(context, words);
}

static void write_registers(struct nic_bus *bus, uint32_t offset, const uint32_t *words, unsigned count)
{
    struct request writes[count];

    for (unsigned i = 0; i < count; i++)
        writes[i] = request(REQUEST_WRITE, offset + i * sizeof *words, words[i], 0);
    transmit((struct link *)bus, writes, sizeof writes, -1);
}

static void read_registers(struct nic_bus *bus, uint32_t offset, uint32_t *words, unsigned count)
{
    struct link *link = (struct link *)bus;
    struct reply reply;

    link->ended = ask(link, request(REQUEST_READ, offset, count * sizeof *words, 0), &reply, NULL) != 0;
    receive_words(link, words, count);
}

/* The server may have bound a short relative path whose absolute form fits no socket address. */
static int connect_to(int socket, const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int file = -1;

    if (!*path)
        return ENAMETOOLONG;
    if (strlen(path) < sizeof address.sun_path)
        strcpy(address.sun_path, path);
    else if ((file = open(path, O_PATH | O_CLOEXEC)) >= 0)
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", file);
    else
        return errno;

    int error = connect(socket, (struct sockaddr *)&address, sizeof address) ? errno : 0;

    if (file >= 0)
        close(file);
    return error;
}

/* A claim hands this process's memory to the server, so that must run as the same user. */
static int connect_to_own_server(int socket, const char *path)
{
    struct ucred server;
    socklen_t size = sizeof server;
    int error = connect_to(socket, path);

    if (error)
        return error == ECONNREFUSED || error == ENOENT ? ENODEV : error;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &server, &size))
        return errno;
    return server.uid == geteuid() ? 0 : EACCES;
}

int link_open(struct link *link, const char *path)
{
    struct reply reply;

    *link = (struct link){.bus = {write_registers, read_registers}};
    link->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link->socket < 0)
        return errno;

    int error = connect_to_own_server(link->socket, path);

    if (!error)
        error = ask(link, request(REQUEST_HELLO, PROTOCOL_VERSION, MRCNIC_LAYOUT, 0), &reply, NULL);
    if (error) {
        link_close(link);
        return error;
    }
    link->mbps = reply.value;
    receive(link, link->gid, GID_SIZE, NULL);
    receive_context(link, &link->defaults);
    return 0;
}

void link_close(struct link *link)
{
    close(link->socket);
}

/* A process may always open its own memory, and the descriptor then works for whoever is given it. */
int link_claim(struct link *link, uint32_t *generation, int *interrupts)
{
    struct reply reply;
    int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);

    if (memory < 0)
        return errno;
    *interrupts = memory;

    int error = ask(link, request(REQUEST_CLAIM, 0, 0, 0), &reply, interrupts);

    close(memory);
    *generation = (uint32_t)reply.value;
    return !error && *interrupts < 0 ? EMFILE : error;
}

int link_map(struct link *link, const void *bytes, size_t length, bool writable, uint64_t *bus_address)
{
    struct reply reply;
    int error = ask(link, request(REQUEST_MAP, writable, (uintptr_t)bytes, length), &reply, NULL);

    *bus_address = reply.value;
    return error;
}

void link_unmap(struct link *link, uint64_t bus_address)
{
    struct reply reply;

    ask(link, request(REQUEST_UNMAP, 0, bus_address, 0), &reply, NULL);
}

int link_route(struct link *link, uint32_t row, uint64_t ev_profile, struct peer peer,
               struct mrcnic_qp_context *context)
{
    struct call call = {.kind = REQUEST_ROUTE, .b = row, .c = ev_profile, .sent = {{&peer, sizeof peer}}};
    int error = link_call(link, &call);

    if (!error)
        receive_context(link, context);
    return link->ended ? ENODEV : error;
}

int link_congest(struct link *link, uint32_t row, uint64_t cc_profile, struct mrcnic_qp_context *context)
{
    struct call call = {.kind = REQUEST_CONGEST, .b = row, .c = cc_profile};
    uint32_t chosen[] = {context->cc, context->cc_profile, context->initial_cwnd};
    int error = link_call(link, &call);

    link_read(link, &call, chosen, sizeof chosen);
    context->cc = (uint8_t)chosen[0];
    context->cc_profile = (uint8_t)chosen[1];
    context->initial_cwnd = chosen[2];
    return link->ended ? ENODEV : error;
}
