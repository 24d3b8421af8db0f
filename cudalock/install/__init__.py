"""From a lock to a working environment.

`installer` decides whether there is anything to do, and `sync` fills a new generation. Start there.

    What is on disk      generations, prefix, manifest, status, trust, cleanup
    What arrives         conda_layer, wheel_layer, uv, builder, build_cache, toolchain
    From where           access, mirrors, download
    What is kept         reuse, users_files
    How it starts        hooks/, activation, windows, environment
"""
