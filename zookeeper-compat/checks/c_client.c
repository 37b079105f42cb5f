/* Uses ZooKeeper's C library across a failover. See other_clients.py.
 *
 * Its argument is the connect string. It prints "fail over" to have the leader killed, and reads
 * a line when the ensemble is whole again. */

#define THREADED
#include <assert.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zookeeper/zookeeper.h>

/* Only for calls that can safely be repeated. */
#define RETRY(call) \
    ({ int code; while ((code = (call)) == ZCONNECTIONLOSS) usleep(10000); code; })

static sem_t connected, changed;

static void on_event(zhandle_t *zk, int type, int state, const char *path, void *context) {
    if (type == ZOO_SESSION_EVENT && state == ZOO_CONNECTED_STATE) sem_post(&connected);
    if (type == ZOO_CHANGED_EVENT && strcmp(path, "/c/secret") == 0) sem_post(&changed);
}

static zhandle_t *connect_to(const char *servers) {
    zhandle_t *zk = zookeeper_init(servers, on_event, 40000, NULL, NULL, 0);
    assert(zk);
    sem_wait(&connected);
    return zk;
}

int main(int argc, char **argv) {
    char text[64];
    int length = sizeof text;
    struct Stat stat;
    struct String_vector children;

    sem_init(&connected, 0, 0);
    sem_init(&changed, 0, 0);
    zoo_set_debug_level(0);
    zhandle_t *owner = connect_to(argv[1]), *stranger = connect_to(argv[1]);
    assert(zoo_add_auth(owner, "digest", "ann:secret", 10, NULL, NULL) == ZOK);

    zoo_op_t steps[3];
    zoo_op_result_t results[3];
    zoo_create_op_init(&steps[0], "/c", NULL, -1, &ZOO_OPEN_ACL_UNSAFE, 0, NULL, 0);
    zoo_create_op_init(&steps[1], "/c/secret", "one", 3, &ZOO_CREATOR_ALL_ACL, 0, NULL, 0);
    zoo_create_op_init(&steps[2], "/c/member-", "", 0, &ZOO_OPEN_ACL_UNSAFE,
                       ZOO_EPHEMERAL_SEQUENTIAL, text, sizeof text);
    int code = RETRY(zoo_multi(owner, 3, steps, results));
    /* An election can lose the first reply, and the repeat then finds its own nodes. */
    assert(code == ZNODEEXISTS || (code == ZOK && strcmp(text, "/c/member-0000000001") == 0));
    assert(RETRY(zoo_multi(owner, 3, steps, results)) == ZNODEEXISTS);
    assert(results[2].err == ZRUNTIMEINCONSISTENCY);
    assert(RETRY(zoo_get(owner, "/c/secret", 1, text, &length, &stat)) == ZOK);
    assert(length == 3 && memcmp(text, "one", 3) == 0 && stat.version == 0);

    puts("fail over");
    fflush(stdout);
    assert(getchar() != EOF);

    /* The session, its login, its watch and its ephemeral node have all come along. */
    assert(RETRY(zoo_set(owner, "/c/secret", "two", 3, -1)) == ZOK);
    sem_wait(&changed);
    assert(RETRY(zoo_exists(owner, "/c/member-0000000001", 0, &stat)) == ZOK);
    assert(stat.ephemeralOwner == zoo_client_id(owner)->client_id);
    assert(RETRY(zoo_set(stranger, "/c/secret", "", 0, -1)) == ZNOAUTH);
    assert(RETRY(zoo_delete(stranger, "/c", -1)) == ZNOTEMPTY);

    zookeeper_close(owner);
    while (RETRY(zoo_exists(stranger, "/c/member-0000000001", 0, &stat)) == ZOK) usleep(10000);
    assert(RETRY(zoo_get_children(stranger, "/c", 0, &children)) == ZOK);
    assert(children.count == 1 && strcmp(children.data[0], "secret") == 0);
    zookeeper_close(stranger);
    puts("C client: all calls gave the expected results");
}
