#include "card.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

static int64_t setting(const char *name, int64_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }

static int open_in_folder(const char *file, int flags) {
  const char *folder = getenv("NULL_CUDA_CARD");
  return folder ? open((std::string(folder) + "/" + file).c_str(), flags | O_CREAT | O_CLOEXEC, 0644) : -1;
}

static Card *open_card() {
  Card *it = new Card();
  if (getenv("NULL_CUDA_CARD")) {
    int file = open_in_folder("card", O_RDWR);
    if (file < 0 || ftruncate(file, sizeof(Card))) perror("NULL_CUDA_CARD"), abort();
    delete it;
    it = static_cast<Card *>(mmap(nullptr, sizeof(Card), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
  }
  if (!it->architecture) it->architecture = setting("NULL_CUDA_ARCH", 90);
  if (!it->memory) it->memory = setting("NULL_CUDA_MIB", 80 << 10) << 20;
  return it;
}

Card &card() {
  static Card *it = open_card();
  return *it;
}

int64_t used() {
  int64_t total = 0;
  for (auto &tenant : card().tenants)
    if (tenant.pid && kill(tenant.pid, 0) == 0) total += tenant.bytes;
  return total;
}

static Number &own_bytes() {
  for (auto &tenant : card().tenants) {
    int64_t nobody = 0;
    if (tenant.pid == getpid() || tenant.pid.compare_exchange_strong(nobody, getpid())) return tenant.bytes;
  }
  fputs("The null device has had too many processes.\n", stderr);
  abort();
}

bool reserve(int64_t size) {
  own_bytes() += size;  // before the test, so that two processes cannot both take the last bytes
  int64_t total = used();
  if (size > 0 && total > card().memory) {
    own_bytes() -= size;
    return false;
  }
  for (int64_t peak = card().peak; total > peak && !card().peak.compare_exchange_weak(peak, total);) {}
  return true;
}

void note(const char *file, const std::string &line) {
  int opened = open_in_folder(file, O_WRONLY | O_APPEND);
  dprintf(opened < 0 ? STDERR_FILENO : opened, "%s\n", line.c_str());
  if (opened >= 0) close(opened);
}
