/* A whole transport in C: each endpoint has a Unix datagram socket, and each frame is one datagram.
 *
 *     cc -shared -fPIC -O2 -I ../include unix.c -o libmca_transport_unix.so
 */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "mca_plugin.h"

/* What comes before each body. */
struct envelope {
    uint8_t secret[16]; /* the receiver's. It stays on this host: over a network, send only a keyed hash of it */
    uint64_t sender, head[2];
};

struct peer {
    mca_identity identity;
    enum { UNKNOWN, PRESENT, REMOVED } state;
    int socket; /* one for each peer, so that a stalled one fills no buffer but its own */
    int error;  /* to be reported */
};

struct link {
    mca_identity identity;
    int inbox;
    struct peer *peers;
    uint32_t peer_count;
    bool blocked, failing;
    size_t frame_size;
    char body[];
};

static int datagram_socket(void) { return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

/* An abstract name, which vanishes with its process. It follows from the id, so cards need no address. */
static struct sockaddr_un address_of(const mca_identity *identity) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "mca-unix-%016" PRIx64, identity->id);
    return address;
}

static void add_peer(void *state, uint32_t index, const mca_identity *identity, const void *address, size_t len,
                     mca_reply *reply) {
    struct link *link = state;
    (void)address;
    if (len != 0) {
        reply->fail(reply, "its address is not that of a unix link");
        return;
    }
    if (index >= link->peer_count) {
        struct peer *peers = reallocarray(link->peers, (size_t)index + 1, sizeof *peers);
        if (!peers) {
            reply->fail(reply, "out of memory");
            return;
        }
        link->peers = peers;
        while (link->peer_count <= index) peers[link->peer_count++] = (struct peer){.socket = -1};
    }
    link->peers[index] = (struct peer){.identity = *identity, .state = PRESENT, .socket = -1};
}

static void remove_peer(void *state, uint32_t index) {
    struct link *link = state;
    if (index >= link->peer_count) return;
    struct peer *peer = &link->peers[index];
    if (peer->socket >= 0) close(peer->socket);
    /* The id is kept, so that its frames are not taken for a newcomer's. */
    *peer = (struct peer){.identity = peer->identity, .state = REMOVED, .socket = -1};
}

static void close_link(void *state) {
    struct link *link = state;
    for (uint32_t index = 0; index < link->peer_count; index++) remove_peer(link, index);
    close(link->inbox);
    free(link->peers);
    free(link);
}

static bool send_frame(void *state, uint32_t index, uint64_t head0, uint64_t head1, const void *body, size_t len) {
    struct link *link = state;
    struct peer *peer = &link->peers[index];
    struct envelope envelope = {.sender = link->identity.id, .head = {head0, head1}};
    memcpy(envelope.secret, peer->identity.secret, sizeof envelope.secret);
    struct sockaddr_un to = address_of(&peer->identity);
    struct iovec parts[] = {{&envelope, sizeof envelope}, {(void *)body, len}};
    struct msghdr message = {.msg_name = &to, .msg_namelen = sizeof to, .msg_iov = parts, .msg_iovlen = 2};

    if (peer->socket < 0) peer->socket = datagram_socket();
    if (peer->socket >= 0 && sendmsg(peer->socket, &message, MSG_NOSIGNAL) >= 0) return true;
    if (errno == EAGAIN) {
        link->blocked = true;
    } else {
        peer->error = errno;
        link->failing = true;
    }
    return false;
}

static void deliver(struct link *link, const struct envelope *envelope, size_t len, mca_sink *sink) {
    uint8_t difference = 0; /* in a time that does not tell where they differ */
    for (size_t at = 0; at < sizeof envelope->secret; at++) difference |= envelope->secret[at] ^ link->identity.secret[at];
    if (difference) return;
    for (uint32_t index = 0; index < link->peer_count; index++) {
        const struct peer *peer = &link->peers[index];
        if (peer->state == UNKNOWN || peer->identity.id != envelope->sender) continue;
        if (peer->state == PRESENT) sink->frame(sink, index, envelope->head[0], envelope->head[1], link->body, len);
        return;
    }
    sink->early_frame(sink, envelope->sender, envelope->head[0], envelope->head[1], link->body, len);
}

static void poll_link(void *state, mca_sink *sink) {
    struct link *link = state;
    struct envelope envelope;
    struct iovec parts[] = {{&envelope, sizeof envelope}, {link->body, link->frame_size}};
    ssize_t len;
    for (int budget = 64; (len = readv(link->inbox, parts, 2)) >= 0;) {
        if ((size_t)len >= sizeof envelope) deliver(link, &envelope, (size_t)len - sizeof envelope, sink);
        if (--budget == 0) return;
    }
    /* Only now, so that what a peer sent before it died is delivered first. */
    for (uint32_t index = 0; link->failing && index < link->peer_count; index++) {
        if (link->peers[index].error) sink->failed(sink, index, strerror(link->peers[index].error));
        link->peers[index].error = 0;
    }
    link->failing = false;
}

static uint64_t arm(void *state) {
    struct link *link = state;
    bool blocked = link->blocked;
    link->blocked = false;
    /* The inbox does not turn readable when a peer makes room. */
    return link->failing ? 0 : blocked ? 200000 : MCA_SLEEP_UNTIL_READABLE;
}

static const mca_link_ops operations = {
    .size = sizeof operations,
    .close = close_link,
    .add_peer = add_peer,
    .remove_peer = remove_peer,
    .send = send_frame,
    .poll = poll_link,
    .arm = arm,
};

static void describe(const mca_host *host, mca_reply *reply) {
    (void)host;
    reply->component(reply, "1.0.0", 10, "Unix datagrams between neighbours");
    reply->param(reply, &(mca_param){.size = sizeof(mca_param),
                                     .name = "frame_size",
                                     .kind = MCA_KIND_SIZE,
                                     .default_text = "16k",
                                     .help = "Bytes in a frame",
                                     .bounded = true,
                                     .min = 1024,
                                     .max = 65536,
                                     .job_wide = true});
}

static void predict(const mca_query *query, mca_reply *reply) {
    (void)query;
    /* This fabric reaches only processes on the same host. */
    reply->offer(reply, &(mca_offer){.size = sizeof(mca_offer), .device = "unix", .fabric = MCA_FABRIC_MEMORY});
}

static void open_link(const mca_query *query, const mca_offer *offer, const mca_identity *identity, mca_reply *reply) {
    (void)offer;
    const mca_value *setting = mca_value_of(query, "transport_unix_frame_size");
    if (!setting) {
        reply->fail(reply, "its frame_size parameter is not declared under this name");
        return;
    }
    size_t frame_size = (size_t)setting->number;
    struct sockaddr_un address = address_of(identity);
    struct link *link = calloc(1, sizeof *link + frame_size);
    int inbox = datagram_socket();
    if (!link || inbox < 0 || bind(inbox, (struct sockaddr *)&address, sizeof address) != 0) {
        reply->fail(reply, strerror(errno));
        if (inbox >= 0) close(inbox);
        free(link);
        return;
    }
    link->identity = *identity;
    link->inbox = inbox;
    link->frame_size = frame_size;
    if (query->log_level >= MCA_LOG_INFO) query->host->log(MCA_LOG_INFO, NULL, "transport/unix: listening");
    reply->link(reply, &(mca_link){.size = sizeof(mca_link),
                                   .state = link,
                                   .ops = &operations,
                                   .max_body = frame_size,
                                   .has_descriptor = true,
                                   .descriptor = inbox});
}

MCA_EXPORT const mca_transport mca_transport_unix_plugin = {
    MCA_TRANSPORT_HEADER("unix"),
    .describe = describe,
    .predict = predict,
    .open = open_link,
};
