/* The calls of NCCL and HCCL that vLLM's communicators make, between two ranks and over loopback. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SYSTEM_ERROR = 2, INVALID_USAGE = 5 };
typedef struct { struct sockaddr_in address; int listener; } Root;
typedef union { Root root; char bytes[128]; } UniqueId;
typedef struct { int peer, rank; } Communicator;

/* The bytes of an element, by each library's number for its type. */
static const size_t NCCL_SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
static const size_t HCCL_SIZES[] = {1, 2, 4, 2, 4, 8, 8, 1, 2, 4, 8, 2};

static int listen_as_root(Root *root) {
    socklen_t size = sizeof root->address;
    root->address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    root->listener = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr *address = (struct sockaddr *)&root->address;
    int failed = bind(root->listener, address, size) || listen(root->listener, 1);
    return failed || getsockname(root->listener, address, &size) ? SYSTEM_ERROR : 0;
}

static int join(Communicator **made, int world, const Root *root, int rank) {
    if (world != 2) return INVALID_USAGE;
    int peer = rank ? socket(AF_INET, SOCK_STREAM, 0) : accept(root->listener, NULL, NULL);
    if (rank && connect(peer, (struct sockaddr *)&root->address, sizeof root->address)) return SYSTEM_ERROR;
    *made = malloc(sizeof **made);
    **made = (Communicator){peer, rank};
    return 0;
}

/* Where the two sides' sizes differ, the real libraries hang or deliver wrong values. */
static int broadcast(char *buffer, size_t bytes, int root, Communicator *own) {
    size_t sent;
    if (own->rank == root) {
        int whole = send(own->peer, &bytes, sizeof bytes, 0) > 0 && send(own->peer, buffer, bytes, 0) == bytes;
        return whole ? 0 : SYSTEM_ERROR;
    }
    if (recv(own->peer, &sent, sizeof sent, MSG_WAITALL) != sizeof sent) return SYSTEM_ERROR;
    if (sent != bytes) return INVALID_USAGE;
    if (recv(own->peer, buffer, bytes, MSG_WAITALL) != bytes) return SYSTEM_ERROR;
    const char *fault = getenv("STAND_IN_FAULT");
    if (fault && !strcmp(fault, "link")) buffer[bytes - 1] ^= 1;
    return 0;
}

/* Only that of one float, with which a communicator warms up. */
static int all_reduce(const float *in, float *out, size_t count, Communicator *own) {
    if (count != 1) return INVALID_USAGE;
    if (send(own->peer, in, 4, 0) != 4 || recv(own->peer, out, 4, MSG_WAITALL) != 4) return SYSTEM_ERROR;
    *out += *in;
    return 0;
}

int unsupported(void) { return INVALID_USAGE; }

const char *ncclGetErrorString(int code) { return code == INVALID_USAGE ? "invalid usage" : "system error"; }
int ncclGetVersion(int *version) { *version = 22105; return 0; }
int ncclGetUniqueId(UniqueId *id) { return listen_as_root(&id->root); }
int ncclCommInitRank(Communicator **made, int world, UniqueId id, int rank) {
    return join(made, world, &id.root, rank);
}
int ncclAllReduce(float *in, float *out, size_t count, int type, int op, Communicator *own, void *stream) {
    return all_reduce(in, out, count, own);
}
int ncclBroadcast(char *in, char *out, size_t count, int type, int root, Communicator *own, void *stream) {
    return broadcast(own->rank == root ? in : out, count * NCCL_SIZES[type], root, own);
}

const char *HcclGetErrorString(int code) { return ncclGetErrorString(code); }
int HcclGetRootInfo(Root *root) { return listen_as_root(root); }
int HcclCommInitRootInfo(int world, Root *root, int rank, Communicator **made) {
    return join(made, world, root, rank);
}
int HcclAllReduce(float *in, float *out, size_t count, int type, int op, Communicator *own, void *stream) {
    return all_reduce(in, out, count, own);
}
int HcclBroadcast(char *buffer, size_t count, int type, int root, Communicator *own, void *stream) {
    return broadcast(buffer, count * HCCL_SIZES[type], root, own);
}
