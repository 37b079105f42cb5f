// Carries IPv4 packets between four tun devices, where host k has the address 10.77.0.(k+1).
// Each ordered pair of hosts is a link. network.py shapes the links through a mapped file.
//
// usage: wire FILE FD FD FD FD
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { HOSTS = 4, LINKS = HOSTS * HOSTS, BATCH = 256, IP_HEADER = 20 };
static const int64_t SECOND = 1000000000;

// Times are in nanoseconds. A rate of zero has no limit.
struct shape {
  int64_t delay, lost_per_million, bytes_per_second, longest_queue;
  int64_t carried_bytes, overflowed_bytes;
};

struct packet {
  struct packet *next;
  int64_t due;
  size_t size;
  unsigned char bytes[];
};

static struct link {
  struct packet *first, *last;
  int64_t busy_until;
} links[LINKS];
static volatile struct shape *shapes;
static struct pollfd devices[HOSTS];

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec;
}

static void enqueue(int index, const unsigned char *bytes, size_t size) {
  volatile struct shape *shape = &shapes[index];
  struct link *link = &links[index];
  int64_t time = now(), rate = shape->bytes_per_second;
  if (random() % 1000000 < shape->lost_per_million) return;
  if (link->busy_until < time) link->busy_until = time;
  if (rate && link->busy_until - time > shape->longest_queue) {
    shape->overflowed_bytes += size;
    return;
  }
  if (rate) link->busy_until += size * SECOND / rate;
  shape->carried_bytes += size;

  struct packet *packet = malloc(sizeof *packet + size);
  if (!packet) abort();
  *packet = (struct packet){.due = link->busy_until + shape->delay, .size = size};
  memcpy(packet->bytes, bytes, size);
  *(link->first ? &link->last->next : &link->first) = packet;
  link->last = packet;
}

static void collect(int from) {
  unsigned char bytes[65536];
  for (int count = 0; count < BATCH; count++) {
    ssize_t size = read(devices[from].fd, bytes, sizeof bytes);
    if (size < IP_HEADER) return;
    int to = bytes[IP_HEADER - 1] - 1;
    if (bytes[0] >> 4 == 4 && to >= 0 && to < HOSTS) enqueue(from * HOSTS + to, bytes, size);
  }
}

// Returns the time until the next packet is due.
static int64_t deliver(void) {
  int64_t time = now(), wait = SECOND / 10;
  for (int index = 0; index < LINKS; index++) {
    struct packet *packet;
    while ((packet = links[index].first) && packet->due <= time) {
      // A device that is full loses the packet, as a real one would.
      (void)!write(devices[index % HOSTS].fd, packet->bytes, packet->size);
      links[index].first = packet->next;
      free(packet);
    }
    if (packet && packet->due - time < wait) wait = packet->due - time;
  }
  return wait;
}

int main(int count, char **arguments) {
  if (count != 2 + HOSTS) return 2;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  int file = open(arguments[1], O_RDWR);
  shapes = mmap(NULL, LINKS * sizeof *shapes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (shapes == MAP_FAILED) {
    perror(arguments[1]);
    return 1;
  }
  for (int host = 0; host < HOSTS; host++)
    devices[host] = (struct pollfd){.fd = atoi(arguments[2 + host]), .events = POLLIN};
  for (;;) {
    ppoll(devices, HOSTS, &(struct timespec){.tv_nsec = deliver()}, NULL);
    for (int host = 0; host < HOSTS; host++)
      if (devices[host].revents) collect(host);
  }
}
