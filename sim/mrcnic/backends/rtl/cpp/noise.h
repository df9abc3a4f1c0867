// Random contents for large RAMs, which take no memory until they are written.
//
// Most of a switch's queues are never used. Their pages are private views of one file of random bytes.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

#include "random.h"

class Noise {
public:
    struct Range {
        char *begin, *end;
    };

    Noise(std::vector<Range> rams, uint64_t seed) : random_(seed) {
        std::sort(rams.begin(), rams.end(), [](Range a, Range b) { return a.begin < b.begin; });
        for (size_t at = 0; at < rams.size();) {
            Range run = rams[at];
            while (++at < rams.size() && rams[at].begin == run.end) run.end = rams[at].end;
            cover(run);
        }
    }

    // The allocator gets back the kind of memory that it gave.
    ~Noise() {
        for (Range view : views_) map(view, MAP_ANONYMOUS, -1, 0);
    }

private:
    static constexpr size_t LEAST_VIEW_BYTES = 1 << 20, MOST_VIEW_BYTES = 2 << 20;

    void cover(Range run) {
        size_t page = sysconf(_SC_PAGESIZE);
        char* at = run.begin + -reinterpret_cast<uintptr_t>(run.begin) % page;
        if (run.end - at < static_cast<ptrdiff_t>(LEAST_VIEW_BYTES) || file() < 0) return fill(run);
        fill({run.begin, at});
        while (size_t bytes = std::min((run.end - at) / page * page, MOST_VIEW_BYTES)) {
            Range view{at, at += bytes};
            if (!map(view, 0, file(), random_.next() % (MOST_VIEW_BYTES / page) * page))
                throw std::bad_alloc();
            views_.push_back(view);
        }
        fill({at, run.end});
    }

    void fill(Range range) { fill(range, random_); }

    static void fill(Range range, Random& random) {
        for (char* at = range.begin; at < range.end; at += 4) {  // Every row is whole words.
            uint32_t word = random.next();
            std::memcpy(at, &word, 4);
        }
    }

    static bool map(Range range, int flags, int file, off_t offset) {
        flags |= MAP_PRIVATE | MAP_FIXED;
        return mmap(range.begin, range.end - range.begin, PROT_READ | PROT_WRITE, flags, file, offset) !=
               MAP_FAILED;
    }

    // It has no name, and lasts as long as the process. Negative if it cannot be written.
    static int file() {
        static const int descriptor = [] {
            std::vector<char> bytes(2 * MOST_VIEW_BYTES);
            Random random(0);
            fill({bytes.data(), bytes.data() + bytes.size()}, random);
            FILE* file = std::tmpfile();
            if (file && std::fwrite(bytes.data(), bytes.size(), 1, file) && !std::fflush(file))
                return fileno(file);
            if (file) std::fclose(file);
            return -1;
        }();
        return descriptor;
    }

    Random random_;
    std::vector<Range> views_;
};
