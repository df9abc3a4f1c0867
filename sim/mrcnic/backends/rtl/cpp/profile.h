// Samples whether the process's CPU time is being spent inside a Verilated model. It is for runs on one
// thread.
#pragma once

#include <signal.h>
#include <sys/time.h>

class Profile {
public:
    static void start() {
        samples[0] = samples[1] = 0;
        running_ = true;
        struct sigaction action{};
        action.sa_handler = [](int) { samples[in_model] = samples[in_model] + 1; };
        action.sa_flags = SA_RESTART;
        sigaction(SIGPROF, &action, nullptr);
        set_interval(INTERVAL_US);
    }

    static void stop() {
        set_interval(0);
        running_ = false;
    }

    static void note(bool inside) {
        if (running_) in_model = inside;
    }

    static inline volatile sig_atomic_t in_model = 0;
    static inline volatile sig_atomic_t samples[2] = {};  // Outside and inside.

private:
    static constexpr int INTERVAL_US = 1000;
    static inline bool running_ = false;

    static void set_interval(int microseconds) {
        itimerval timer{{0, microseconds}, {0, microseconds}};
        setitimer(ITIMER_PROF, &timer, nullptr);
    }
};
