namespace lockstep {
// Defined in zoo.cpp, so that this file need not parse LibTorch's headers.
int run_built_in_worker(int argc, const char* const* argv);
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run_built_in_worker(argc, argv); }
