/* A plugin that leaves traces. NAME and MARKER must be defined; each other macro gives it one fault. */
#include <signal.h>
#include <stdio.h>

#include "mca_plugin.h"

#define TEXT_(name) #name
#define TEXT(name) TEXT_(name)
#define SYMBOL_(name) mca_transport_##name##_plugin
#define SYMBOL(name) SYMBOL_(name)

static void mark(const char *event) {
    FILE *file = fopen(MARKER, "a");
    fprintf(file, "%s\n", event);
    fclose(file);
}

static void ignore(int signal) { (void)signal; }

__attribute__((constructor)) static void loaded(void) {
    mark("loaded");
    signal(SIGINT, ignore);
}

__attribute__((destructor)) static void unloaded(void) {
    FILE *file = fopen(MARKER, "r+");
    if (file) fclose(file), mark("unloaded");
}

void absent(void);

static void describe(const mca_host *host, mca_reply *reply) {
    (void)host;
    mark("described");
#ifdef UNRESOLVED
    absent();
#endif
    reply->component(reply, "1.0.0", 10, "Leaves traces");
    mca_param wait = {.size = sizeof wait, .name = "wait", .kind = MCA_KIND_DURATION, .default_text = "2ms"};
#ifdef BAD_DEFAULT
    wait.default_text = "soon";
#endif
    reply->param(reply, &wait);
}

static void predict(const mca_query *query, mca_reply *reply) {
    /* As a later release would write it. */
    struct {
        mca_offer offer;
        char known_by_now[256];
        uint64_t added;
    } longer = {{.size = sizeof longer}, {0}, UINT64_MAX};
    const mca_value *wait = mca_value_of(query, "transport_" TEXT(NAME) "_wait");
    for (const mca_nic *nic = query->nics; nic; nic = nic->next) {
        longer.offer.device = longer.offer.nic = nic->name;
        longer.offer.fabric = nic->fabric;
        longer.offer.address = nic->addresses[0];
        longer.offer.bandwidth = (uint64_t)wait->number;
        reply->offer(reply, &longer.offer);
    }
    reply->warn(reply, wait->settings->source);
}

static void offer(const mca_query *query, mca_reply *reply) {
    (void)query;
    mark("probed");
    signal(SIGTERM, ignore);
    reply->refuse(reply, NULL, MCA_REASON_LIBRARY, "it only spies");
}

static void open_link(const mca_query *query, const mca_offer *offer, const mca_identity *identity, mca_reply *reply) {
    (void)query, (void)offer, (void)identity;
    reply->link(reply, &(mca_link){.size = sizeof(mca_link), .ops = &(mca_link_ops){.size = sizeof(mca_link_ops)}});
}

#ifndef MAGIC
#define MAGIC MCA_MAGIC
#endif
#ifndef VERSION
#define VERSION MCA_VERSION
#endif
#ifndef SIZE
#define SIZE sizeof(mca_transport)
#endif

MCA_EXPORT const mca_transport SYMBOL(NAME) = {
    .header = {MAGIC, VERSION, SIZE, "transport", TEXT(NAME)},
    .describe = describe,
    .predict = predict,
    .offer = offer,
    .open = open_link,
};
