# Finds or fetches the guest's kernel, and builds its initial RAM disk.

# rxe asks the crypto API for crc32, which no module dependency records.
boot_modules=(virtio_pci 9pnet_virtio 9p overlay virtio_net rdma_rxe rdma_ucm)
optional_boot_modules=(crc32_generic)

# prepare_kernel KERNEL sets $kernel_image and $initrd.
prepare_kernel() {
  local name=$1 dir
  if [[ -f $1 ]]; then
    name=$(sha256sum <"$1" | cut -c1-16)
  elif [[ ! $1 =~ ^[0-9]+\.[0-9]+$ ]]; then
    die "-k wants 6.12, 6.1, or the path of a vmlinuz or a kernel .deb; there is no file '$1'"
  fi
  dir=$cache/kernels/$name
  kernel_image=$dir/image
  initrd=$dir/initrd-$(cat "$lib/kernel.sh" "$lib/guest-init" | sha256sum | cut -c1-16)
  mkdir -p "$cache/kernels"
  {
    flock 9
    [[ -s $dir/vmlinuz ]] || install_kernel "$1" "$dir"
    [[ -s $kernel_image ]] || build_image "$dir"
    [[ -s $initrd ]] || build_initrd "$dir"
  } 9>"$dir.lock"
}

# install_kernel KERNEL DIR fills DIR with tree/lib/modules/RELEASE and, last, vmlinuz.
install_kernel() {
  local dir=$2 image=$1
  rm -rf "$dir" && mkdir -p "$dir/tree"
  if [[ ! -f $1 ]]; then
    download_kernel "$1" "$dir"
    unpack_kernel "$dir"/*.deb "$dir/tree"
    rm "$dir"/*.deb
    image=$(echo "$dir"/tree/boot/vmlinuz-*)
  elif [[ $1 == *.deb ]]; then
    unpack_kernel "$1" "$dir/tree"
    image=$(echo "$dir"/tree/boot/vmlinuz-*)
  else
    link_modules "$1" "$dir/tree"
  fi
  cp "$image" "$dir/vmlinuz.new" && mv "$dir/vmlinuz.new" "$dir/vmlinuz"
}

# debian_kernel SERIES prints the name of the current package of that series.
# Debian 12 has 6.1 as its default and 6.12 beside it; Debian 13 has 6.12 as its default.
debian_kernel() {
  { apt-cache depends "linux-image-$1-amd64" linux-image-amd64 2>/dev/null || true; } |
    awk -v want="linux-image-$1." '$1 == "Depends:" && index($2, want) == 1 && !found++ { print $2 }'
}

download_kernel() {
  local series=$1 dir=$2
  local advice="pass -k the path of a kernel that has rdma_rxe, such as /boot/vmlinuz-$(uname -r), or of a kernel .deb"
  is_debian || die "only Debian's kernels are fetched; $advice"
  say "fetching Debian's Linux $series into $dir"
  apt_download "$(debian_kernel "$series")" "$dir" 2>/dev/null && return
  update_package_lists || true # a stale list names a package that has left the mirror
  [[ $(debian_kernel "$series") ]] || die "this Debian release has no Linux $series; $advice"
  apt_download "$(debian_kernel "$series")" "$dir" || die "could not download Linux $series"
}

apt_download() { [[ $1 ]] && (cd "$2" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$1" >&2); }

unpack_kernel() {
  local tree=$2 modules
  need dpkg-deb=dpkg
  dpkg-deb -x "$1" "$tree" || die "$1 is not a Debian package"
  [[ -d $tree/lib ]] || ln -s usr/lib "$tree/lib"
  modules=$(echo "$tree"/lib/modules/*)
  [[ -d $modules/kernel ]] || die "$1 holds no kernel modules"
  # What tests load on demand is unpacked now, because xz is slow under emulation.
  find "$modules/kernel" -name '*.ko.xz' \
    \( -path '*/infiniband/core/*' -o -path '*/net/netfilter/nf*' -o -path '*/net/sched/*' \
    -o -name 'rdma_rxe.*' -o -name 'dummy.*' -o -name 'veth.*' \) -exec xz -d {} +
  depmod -b "$tree" "${modules##*/}"
}

# header_field IMAGE OFFSET SIZE reads a number from the x86 boot header.
header_field() { od -An -tu"$3" -j "$2" -N "$3" "$1" | tr -d ' '; }

# kernel_release IMAGE reads the release from the x86 boot header.
kernel_release() {
  [[ -r $1 ]] || die "$1 is not readable by $(id -un)"
  [[ $(od -An -c -j 514 -N 4 "$1" 2>/dev/null | tr -d ' ') == HdrS ]] || die "$1 is not an x86 Linux kernel image"
  dd if="$1" bs=1 skip=$(($(header_field "$1" 526 2) + 512)) count=128 status=none |
    tr '\0' ' ' | awk 'NR == 1 { print $1 }'
}

# link_modules IMAGE TREE looks for the modules beside the image's boot folder, then in /lib.
link_modules() {
  local release modules beside
  release=$(kernel_release "$1") || exit
  beside=$(dirname "$(readlink -f "$1")")/..
  for modules in {"$beside",}/{lib,usr/lib}/modules/"$release"; do
    if [[ -f $modules/modules.dep ]]; then
      mkdir -p "$2/lib/modules" && ln -s "$(readlink -f "$modules")" "$2/lib/modules/$release"
      return
    fi
  done
  die "found no lib/modules/$release/modules.dep under $(readlink -f "$beside") or /"
}

# build_image DIR makes what QEMU boots. An emulated CPU takes seconds to decompress a kernel,
# and many more after a reset, so that is done here if the kernel has a PVH entry to start it by.
build_image() {
  local packed=$1/vmlinuz start length
  start=$((($(header_field "$packed" 497 1) + 1) * 512 + $(header_field "$packed" 584 4)))
  # The payload ends with four bytes that give its unpacked size.
  length=$(($(header_field "$packed" 588 4) - 4))
  dd if="$packed" of="$1/payload" bs=1M iflag=skip_bytes,count_bytes skip="$start" count="$length" status=none
  if ! { xz -dc "$1/payload" || zstd -dc "$1/payload"; } >"$1/image.new" 2>/dev/null || ! has_pvh_entry "$1/image.new"; then
    cp "$packed" "$1/image.new"
  fi
  rm "$1/payload" && mv "$1/image.new" "$kernel_image"
}

# The entry is an ELF note of type 18, named Xen.
has_pvh_entry() { LC_ALL=C grep -qaP '\x04\x00{3}[\x04\x08]\x00{3}\x12\x00{3}Xen\x00' "$1"; }

build_initrd() {
  local tree=$1/tree stage=$1/stage modules order=100 load module
  modules=$(echo "$tree"/lib/modules/*)
  local resolve=(modprobe -C /dev/null -d "$tree" -S "${modules##*/}" --show-depends -a)
  load=$("${resolve[@]}" -q "${optional_boot_modules[@]}" || true; "${resolve[@]}" "${boot_modules[@]}") ||
    die "the guest's kernel needs these, built in or as modules: ${boot_modules[*]}"

  rm -rf "$stage" && mkdir -p "$stage"/{bin,modules,host,ram,new,dev}
  cp "$(command -v busybox)" "$stage/bin/busybox"
  install -m 755 "$lib/guest-init" "$stage/init"
  readlink -f "$modules" >"$stage/module-folder"
  while read -r module; do
    case $module in
      *.xz) xz -dc "$module" ;;
      *.zst) zstd -qdc "$module" ;;
      *) gzip -dcf "$module" ;;
    esac >"$stage/modules/$((order++)).ko"
  done < <(awk '$1 == "insmod" && !seen[$2]++ { print $2 }' <<<"$load")
  (cd "$stage" && find . | cpio -o -H newc -R 0:0 --quiet) >"$initrd.new"
  mv "$initrd.new" "$initrd" && rm -rf "$stage"
}
