/* A host built on the first header, which polls the plugin `parting` once and prints what it hears. */
#include <dlfcn.h>
#include <stdio.h>

#include "mca_plugin.h"

static void failed(mca_sink *sink, uint32_t peer, const char *why) { printf("%u: %s\n", peer, why); }
static void fail(mca_reply *reply, const char *why) { puts(why); }
static void note(uint32_t level, const char *module, const char *message) {}
static bool listens(uint32_t level) { return false; }

static void use(mca_reply *reply, const mca_link *link) {
    mca_sink sink[2];
    memset(sink, 0xff, sizeof sink);
    sink[0] = (mca_sink){.size = sizeof *sink, .failed = failed};
    link->ops->poll(link->state, sink);
    link->ops->close(link->state);
}

int main(int count, char **arguments) {
    const mca_transport *plugin = dlsym(dlopen(arguments[1], RTLD_NOW), "mca_transport_parting_plugin");
    mca_host host = {sizeof host, note, listens};
    mca_query query = {.size = sizeof query, .host = &host, .machine_json = arguments[2]};
    mca_offer offer = {.size = sizeof offer, .device = "any"};
    mca_reply reply = {.size = sizeof reply, .fail = fail, .link = use};
    plugin->open(&query, &offer, &(mca_identity){0}, &reply);
}
