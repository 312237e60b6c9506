// What all processes on one null device share. tests/cuda/card.py maps the same file, so keep the two alike.
#pragma once
#include <atomic>
#include <cstdint>
#include <string>

using Number = std::atomic<int64_t>;

struct Card {
  Number architecture, memory, error, tracing;
  Number launches, replays, replayed, captures, waits, allocations, refusals, uploads, downloads, graphs;
  Number peak;
  struct { Number pid, bytes; } tenants[256];
};

// The card in the folder that NULL_CUDA_CARD names, or else one for this process alone.
Card &card();

// The bytes that living processes hold.
int64_t used();

// Adds to this process's bytes, or with a negative size gives some back. False where the card has no room.
bool reserve(int64_t size);

// Appends a line to a file in the card's folder, or else to the standard error.
void note(const char *file, const std::string &line);
