# A private Docker engine, for a machine that runs none and reaches no image registry.
# Source this file, then: start_docker DIR; import_base_image DIR PYTHON; ...; stop_docker DIR

retry() { # for steps that download
    "$@" || { sleep 10 && "$@"; } || { sleep 60 && "$@"; }
}

start_docker() {
    local dir=$1 namespace
    namespace=$(basename "$dir")
    retry micromamba create --quiet --yes --prefix "$dir/compose" -c conda-forge docker-compose
    mkdir -p "$dir/client/cli-plugins"
    ln -s "$dir/compose/bin/docker-compose" "$dir/client/cli-plugins/docker-compose"
    export DOCKER_HOST="unix://$dir/sock" DOCKER_CONFIG="$dir/client"
    export DOCKER_BUILDKIT=0 COMPOSE_BAKE=false # Debian's engine has only the classic builder

    # In a network namespace of its own, the engine leaves the machine's network as it is.
    ip netns add "$namespace"
    ip -n "$namespace" link set lo up
    nsenter --net="/run/netns/$namespace" dockerd --iptables=false --pidfile "$dir/pid" \
        --data-root "$dir/data" --exec-root "$dir/exec" --host "$DOCKER_HOST" \
        </dev/null >"$dir/dockerd.log" 2>&1 &
    for _ in $(seq 120); do
        docker info >/dev/null 2>&1 && return
        sleep 1
    done
    cat "$dir/dockerd.log"
    return 1
}

bootstrap() {
    rm -rf --one-file-system "$1"
    debootstrap --variant=minbase --include=python3-venv bookworm "$1" | tail --lines 3
}

# Stands in for python:3.11-slim and the package index, so that the Dockerfile runs unchanged.
import_base_image() {
    local dir=$1 python=$2 version
    retry bootstrap "$dir/base"
    version=$(chroot "$dir/base" /usr/bin/python3 --version) # older than ours, so other wheels fit
    retry "$python" -m pip download --quiet --quiet --dest "$dir/base/wheels" \
        --python-version "${version#Python }" --only-binary :all: . hatchling
    rm -r "$dir/base/var/cache/apt/archives"
    export KERNLOOP_BASE_IMAGE=kernloop-ci-base
    tar --create --directory "$dir/base" . | docker import \
        --change 'ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels' \
        --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' - "$KERNLOOP_BASE_IMAGE"
}

stop_docker() {
    local dir=$1 pid
    if pid=$(cat "$dir/pid" 2>/dev/null); then
        kill "$pid"
        timeout 60 tail --pid="$pid" --follow /dev/null
    fi
    findmnt --list --noheadings --output TARGET | grep "^$dir/" | sort --reverse | xargs -r umount
    ip netns delete "$(basename "$dir")"
}
