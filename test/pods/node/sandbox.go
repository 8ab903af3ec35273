//go:build linux

package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/watchproxy/watchproxy/test/bed"
)

const (
	// firstID is the host's user for the node's root. It must never be 0: a kubelet sets vm.overcommit_memory and
	// kernel.panic, which are the whole machine's, and only the kernel's refusal keeps it from that.
	firstID     = 200000
	idCount     = 65536
	memoryLimit = "4G"
)

var hierarchies = []string{"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids", "systemd"}

// sandbox is a set of namespaces of every kind, with cgroups below the caller's own, so that its limits still hold.
type sandbox struct {
	t bed.T
	// dir holds the programs, which the node can only read, and state, which is the node's.
	dir, state string
	cgroups    []string
	// pid is the host's ID of the first process. When that ends, the kernel ends the rest, and their mounts go.
	pid string
}

func newSandbox(t bed.T) *sandbox {
	if _, err := os.Stat("/sys/fs/cgroup/memory/memory.limit_in_bytes"); err != nil || os.Geteuid() != 0 {
		t.Fatalf("a node needs root and cgroup v1. Without them, use a cluster such as kind's: " +
			"make test-pods CLUSTER=KUBECONFIG LOAD='kind load image-archive'")
	}
	dir, err := os.MkdirTemp("", "watchproxy-node-")
	bed.Check(t, err)
	t.Cleanup(func() { bed.Check(t, os.RemoveAll(dir)) })
	bed.Check(t, os.Chmod(dir, 0o755))
	s := &sandbox{t: t, dir: dir, state: dir + "/state"}
	bed.Check(t, os.Mkdir(s.state, 0o700))
	bed.Check(t, os.Chown(s.state, firstID, firstID))
	s.makeCgroups()
	s.startInit()
	s.writeEnter()
	s.mount()
	return s
}

func (s *sandbox) makeCgroups() {
	own, err := os.ReadFile("/proc/self/cgroup")
	bed.Check(s.t, err)
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controllers := strings.TrimPrefix(fields[1], "name=")
		if !slices.Contains(hierarchies, strings.Split(controllers, ",")[0]) {
			continue
		}
		top := filepath.Join("/sys/fs/cgroup", controllers, fields[2], filepath.Base(s.dir))
		s.t.Cleanup(func() { bed.Eventually(lasting{s.t}, func() error { return removeCgroup(top) }) })
		// The daemons are kept out of the top, which the kubelet takes for the machine.
		for _, dir := range []string{top, top + "/daemons"} {
			bed.Check(s.t, os.Mkdir(dir, 0o755))
			for _, inherited := range []string{"cpuset.cpus", "cpuset.mems"} {
				if value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), inherited)); err == nil {
					bed.Check(s.t, os.WriteFile(filepath.Join(dir, inherited), value, 0))
				}
			}
		}
		if controllers == "memory" {
			bed.Check(s.t, os.WriteFile(top+"/memory.limit_in_bytes", []byte(memoryLimit), 0))
		}
		bed.Check(s.t, filepath.WalkDir(top, func(path string, _ fs.DirEntry, _ error) error { return os.Chown(path, firstID, firstID) }))
		s.cgroups = append(s.cgroups, top)
	}
}

// lasting is a T that can still wait in a cleanup.
type lasting struct{ bed.T }

func (lasting) Context() context.Context { return context.Background() }

// removeCgroup removes directories only, the deepest first: their files are the kernel's.
func removeCgroup(dir string) error {
	children, err := os.ReadDir(dir)
	if os.IsNotExist(err) {
		return nil
	}
	for _, child := range children {
		if child.IsDir() {
			_ = removeCgroup(filepath.Join(dir, child.Name())) // then this one can't be removed either
		}
	}
	return syscall.Rmdir(dir)
}

func (s *sandbox) startInit() {
	// The cgroup namespace comes last, since its root is wherever the process then is. An ignored SIGCHLD reaps orphans.
	cmd := exec.Command("sh", "-c", "read -r _ && exec unshare --cgroup env --ignore-signal=CHLD sleep infinity")
	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: firstID, Size: idCount}}
	cmd.Dir, cmd.Env, cmd.Stderr = "/", []string{"PATH=" + systemPath}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: &syscall.Credential{},
		Setpgid: true, Pdeathsig: syscall.SIGKILL,
	}
	proceed, err := cmd.StdinPipe()
	bed.Check(s.t, err)
	runtime.LockOSThread() // Pdeathsig fires when this thread ends
	bed.Check(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	s.pid = strconv.Itoa(cmd.Process.Pid)
	for _, cgroup := range s.cgroups {
		bed.Check(s.t, os.WriteFile(cgroup+"/cgroup.procs", []byte(s.pid), 0))
	}
	fmt.Fprintln(proceed)
	bed.WaitFor(s.t, "the node's first process", "sleep\n", func() string {
		name, _ := os.ReadFile("/proc/" + s.pid + "/comm")
		return string(name)
	})
}

const systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"

// writeEnter writes the script that runs its arguments as the node's root.
func (s *sandbox) writeEnter() {
	script := "#!/bin/sh -e\n"
	for _, cgroup := range s.cgroups {
		script += fmt.Sprintf("echo $$ >'%s/daemons/cgroup.procs'\n", cgroup)
	}
	libraries := "$(echo '" + s.dir + "'/debian/usr/lib/*-linux-gnu)"
	script += fmt.Sprintf(`exec nsenter --target %[1]s --user --net --mount --pid --ipc --uts --cgroup \
	env --ignore-environment --chdir='%[3]s' HOME='%[3]s' KUBECONFIG='%[3]s/kubeconfig' LD_LIBRARY_PATH="%[4]s" \
	PATH='%[2]s/bin:%[2]s/debian/usr/bin:%[2]s/debian/usr/sbin:%[5]s' "$@"
`, s.pid, s.dir, s.state, libraries, systemPath)
	bed.Check(s.t, os.WriteFile(s.dir+"/enter", []byte(script), 0o700))
}

// mount hides from the node the folders that its daemons write to, and gives it its addresses.
func (s *sandbox) mount() {
	script := `mount --make-rprivate /
mount -t proc proc /proc
mount -t sysfs sysfs /sys
for dir in /run /sys/fs/cgroup; do mount -t tmpfs tmpfs $dir; done
for dir in lib log; do mkdir -p var/$dir; mount --bind var/$dir /var/$dir; done
mount --bind /dev/null /dev/kmsg
`
	for _, cgroup := range s.cgroups {
		controllers := strings.Split(cgroup, "/")[4]
		options := strings.Replace(controllers, "systemd", "none,name=systemd", 1)
		script += fmt.Sprintf("mkdir /sys/fs/cgroup/%[1]s; mount -t cgroup -o %s cgroup /sys/fs/cgroup/%[1]s\n", controllers, options)
	}
	script += fmt.Sprintf(`mount --make-rshared /
hostname %s
ip link set lo up
ip address add %[2]s/32 dev lo
ip route add %[3]s dev lo src %[2]s
echo 1 >/proc/sys/net/ipv4/ip_forward
`, nodeName, nodeIP, serviceRange)
	bed.Output(s.t, s.command("sh", "-ec", script))
}

func (s *sandbox) command(args ...string) *exec.Cmd { return exec.Command(s.dir+"/enter", args...) }

// write puts a file in the node's state, and returns its path.
func (s *sandbox) write(name string, content []byte) string {
	path := filepath.Join(s.state, name)
	bed.Check(s.t, os.WriteFile(path, content, 0o600))
	bed.Check(s.t, os.Chown(path, firstID, firstID))
	return path
}

// install copies a program or a folder from the user's cache, which the node may not read.
func (s *sandbox) install(from, to string) {
	to = filepath.Join(s.dir, to)
	bed.Check(s.t, os.MkdirAll(filepath.Dir(to), 0o755))
	from, err := filepath.EvalSymlinks(from)
	bed.Check(s.t, err)
	bed.Output(s.t, exec.Command("cp", "-R", from, to))
	bed.Output(s.t, exec.Command("chmod", "-R", "a+rX", to))
}

// daemon runs a program in the node until that ends.
func (s *sandbox) daemon(args ...string) {
	log, err := os.Create(filepath.Join(s.dir, args[0]+".log"))
	bed.Check(s.t, err)
	defer log.Close()
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = log, log
	bed.Start(s.t, cmd)
}
