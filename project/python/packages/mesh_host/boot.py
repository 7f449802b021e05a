"""What the child runs first. It reads the packages' sources from standard input."""

import sys

# The current folder must not shadow the standard library, nor stand in for code kept in state.
sys.path[:] = [entry for entry in sys.path if entry]


def boot() -> None:
    import json
    import types

    sources = json.loads(sys.stdin.buffer.readline())
    # Nothing more is sent before this, so no request is left behind in the buffer just used.
    print("{}", flush=True)
    importer = types.ModuleType("mesh_host.importer")
    sys.modules[importer.__name__] = importer
    exec(compile(sources["mesh_host/importer.py"], "<mesh>/importer.py", "exec"), vars(importer))
    importer.install(sources)

    from mesh_host.serve import serve

    serve()


boot()
