// RUN: vyrec-opt %s --split-input-file --verify-diagnostics

// Views must stay within their memory.
exec.program @p {inputs = ["x"], outputs = []} (%x: !exec.buffer<[4, 8], f32>) {
  %half = exec.view %x {offset = 64} : !exec.buffer<[2, 8], f32>
  // expected-error @+1 {{exec.view: out of bounds: it ends at byte 132, but %x has 128}}
  %v = exec.view %half {offset = 4} : !exec.buffer<[2, 8], f32>
}

// -----
exec.program @p {inputs = ["x"], outputs = []} (%x: !exec.buffer<[4, 8], f32>) {
  // expected-error @+1 {{exec.view: a stride cannot be negative}}
  %v = exec.view %x : !exec.buffer<[4, 8], f32, strides [-32, 4]>
}

// -----
!b = !exec.buffer<[n, 8], f32>
exec.kernel @k (%x: !b) {}
exec.program @p {inputs = [], outputs = [], bounds = [["n", 512]]} () {
  %few = exec.alloc : !exec.buffer<[16, 8], f32>
  %fits = exec.view %few : !b
  exec.dispatch @k[][%fits] {when = [["n", 1, 16]]}
  exec.barrier
  // expected-error @+1 {{it ends at byte 544, but %few has 512, with n = 17}}
  %outgrows = exec.view %few : !b
  exec.dispatch @k[][%outgrows] {when = [["n", 1, 17]]}
}

// -----
// Dispatches between two barriers must not race.
!b = !exec.buffer<[4, 8], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.program @p {inputs = ["x"], outputs = ["y", "z"]} (%x: !b, %y: !b, %z: !b) {
  exec.dispatch @k[%x][%y]
  // expected-error @+1 {{no barrier makes it wait for @k, whose result it reads}}
  exec.dispatch @k[%y][%z]
}

// -----
!b = !exec.buffer<[4, 8], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.program @p {inputs = ["x"], outputs = ["y", "z"]} (%x: !b, %y: !b, %z: !b) {
  exec.dispatch @k[%y][%z]
  // expected-error @+1 {{no barrier makes it wait for @k, whose input it overwrites}}
  exec.dispatch @k[%x][%y]
}

// -----
!b = !exec.buffer<[n, 8], f32>
exec.kernel @k (%y: !b) {}
exec.kernel @other (%y: !b) {}
exec.program @p {inputs = [], outputs = ["y"], bounds = [["n", 99]]} (%y: !b) {
  exec.dispatch @k[][%y] {when = [["n", 1, 8]]}
  exec.dispatch @other[][%y] {when = [["n", 9, 16]]}
  // expected-error @+1 {{no barrier makes it wait for @other, whose result it overwrites}}
  exec.dispatch @k[][%y] {when = [["n", 16, 99]]}
}

// -----
// Every combination of predicates counts, however late it comes.
!b = !exec.buffer<[4, 8], f32>
exec.kernel @k (%y: !b) {}
exec.kernel @idle () {}
exec.program @p {inputs = [], outputs = ["y"], bounds = [["n", 99], ["a", 9], ["b", 9], ["c", 9]]} (%y: !b) {
  exec.dispatch @idle[][] {when = [["n", 1, 8], ["a", 2, 2], ["b", 4, 4], ["c", 6, 6]]}
  exec.dispatch @idle[][] {when = [["n", 1, 8], ["a", 4, 4], ["b", 6, 6], ["c", 2, 2]]}
  exec.dispatch @k[][%y] {when = [["n", 9, 99]]}
  // expected-error @+1 {{no barrier makes it wait for @k, whose result it overwrites}}
  exec.dispatch @k[][%y] {when = [["n", 9, 99]]}
}

// -----
// A set of dispatches counts at the largest sizes for which it runs, although more run at smaller ones.
!b = !exec.buffer<[n, 8], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.kernel @idle () {}
exec.program @p {inputs = [], outputs = [], bounds = [["n", 9]]} () {
  %x = exec.alloc {offset = 0} : !b
  %y = exec.alloc {offset = 256} : !b
  exec.dispatch @idle[][] {when = [["n", 1, 8]]}
  // expected-error @+1 {{%y (bytes 256 to 544) in the arena overlaps %x (bytes 0 to 288)}}
  exec.dispatch @k[%x][%y]
}

// -----
// Slices of columns race only if they share one.
!half = !exec.buffer<[4, 4], f32, strides [32, 4]>
exec.kernel @k (%y: !half) {}
exec.program @p {inputs = [], outputs = ["y"]} (%y: !exec.buffer<[4, 8], f32>) {
  %left = exec.view %y : !half
  %right = exec.view %y {offset = 16} : !half
  %middle = exec.view %y {offset = 12} : !half
  exec.dispatch @k[][%left]
  exec.dispatch @k[][%right]
  exec.barrier
  exec.dispatch @k[][%left]
  // expected-error @+1 {{whose result it overwrites}}
  exec.dispatch @k[][%middle]
}

// -----
// An update in place is allowed, but not a shifted one.
!b = !exec.buffer<[4, 8], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.program @p {inputs = [], outputs = ["y"]} (%y: !exec.buffer<[5, 8], f32>) {
  %early = exec.view %y : !b
  %late = exec.view %y {offset = 32} : !b
  exec.dispatch @k[%early][%early]
  exec.barrier
  // expected-error @+1 {{it writes %late, which overlaps another of its buffers}}
  exec.dispatch @k[%early][%late]
}

// -----
// Buffers share memory only if they are never live together.
!b = !exec.buffer<[4, 8], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.program @p {inputs = ["x"], outputs = ["y"]} (%x: !b, %y: !b) {
  %dead = exec.alloc {offset = 0} : !b
  %kept = exec.alloc {offset = 0} : !b
  %between = exec.alloc {offset = 64} : !b
  exec.dispatch @k[%x][%dead]
  exec.barrier
  exec.dispatch @k[%x][%kept]
  exec.barrier
  // expected-error @+1 {{%between (bytes 64 to 192) in the arena overlaps %kept (bytes 0 to 128) of @k}}
  exec.dispatch @k[%x][%between]
  exec.barrier
  exec.dispatch @k[%kept][%y]
}

// -----
!b = !exec.buffer<[2], f32>
exec.kernel @k (%x: !b) {}
exec.program @p {inputs = [], outputs = []} () {
  %one = exec.constant {offset = 0, values = [1.0, 1.0]} : !b
  %two = exec.constant {offset = 4, values = [2.0, 2.0]} : !b
  exec.dispatch @k[%one][]
  exec.barrier
  // expected-error @+1 {{%two (bytes 4 to 12) in the weights overlaps %one}}
  exec.dispatch @k[%two][]
}

// -----
!c = !exec.buffer<[cache_pages, 1, 64, 2], f32, strides [1024, 512, 8, 4]>
exec.kernel @k (%x: !c) {}
exec.program @p {inputs = [], outputs = []} () {
  %keys = exec.cache {offset = 0} : !c
  %values = exec.cache {offset = 256} : !c
  exec.dispatch @k[][%keys]
  exec.barrier
  // expected-error @+1 {{%values (bytes 256 to 768) in the KV cache overlaps %keys}}
  exec.dispatch @k[][%values]
}

// -----
// The two lists must say what the kernel does, at every level.
!b = !exec.buffer<[1, 4], f32>
exec.kernel @k (%x: !b, %y: !b) {
  %0 = exec.read %x : !nn.tensor<[1, 4], f32>
  %1 = nn.add %0, %0 : !nn.tensor<[1, 4], f32>
  exec.write %1, %y
}
exec.program @p {inputs = [], outputs = ["x", "y"]} (%x: !b, %y: !b) {
  // expected-error @+1 {{@k only reads %x, so it belongs in the first list}}
  exec.dispatch @k[][%x, %y]
}

// -----
!b = !exec.buffer<[4], f32>
exec.kernel @k (%y: !b) {
  %one = alu.constant {value = 1.0} : f32
  %n = alu.constant {value = 4} : index
  loop.grid[%n] (%i: index) {
    loop.store %one, %y[%i]
  }
}
exec.program @p {inputs = [], outputs = ["y"]} (%y: !b) {
  // expected-error @+1 {{@k writes %y, so it belongs in the second list}}
  exec.dispatch @k[%y][]
}

// -----
vec.function @k {role = "kernel"} (%y: !vec.ptr, %begin: i64, %end: i64) {
  vec.store %y, %begin, %end
  vec.return %end
}
exec.program @p {inputs = [], outputs = ["y"]} (%y: !exec.buffer<[4], f32>) {
  // expected-error @+1 {{@k writes %y, so it belongs in the second list}}
  exec.dispatch @k[%y][]
}

// -----
!b = !exec.buffer<[4], f32>
exec.kernel @k (%x: !b, %y: !b) {}
exec.program @p {inputs = ["x"], outputs = ["y"]} (%x: !b, %y: !b) {
  // expected-error @+1 {{it writes %x, but the program's inputs are read-only}}
  exec.dispatch @k[%y][%x]
}

// -----
exec.kernel @k (%y: !exec.buffer<[1], f32>) {}
exec.program @p {inputs = [], outputs = []} () {
  %one = exec.constant {values = [1.0]} : !exec.buffer<[1], f32>
  // expected-error @+1 {{it writes %one, but weights and constants are read-only}}
  exec.dispatch @k[][%one]
}

// -----

!c = !exec.buffer<[cache_pages, 1, 64, 16], f16, strides [4096, 2048, 32, 2]>
exec.program @cache_beyond_its_page {inputs = [], outputs = []} () {
  %last = exec.cache {offset = 2048} : !c
  // expected-error @+1 {{it ends at byte 4160, but a page has 4096}}
  %beyond = exec.cache {offset = 2112} : !c
}

// -----

exec.program @constant_of_another_size {inputs = [], outputs = []} () {
  // expected-error @+1 {{its 3 values do not fit the shape [2]}}
  %c = exec.constant {values = [1.0, 2.0, 3.0]} : !exec.buffer<[2], f32>
}

// -----

!b = !exec.buffer<[8, 8], f32>
exec.kernel @product (%x: !b, %w: !b, %r: !b) {
  %0 = exec.read %x : !nn.tensor<[8, 8], f32>
  %1 = exec.read %w : !nn.tensor<[8, 8], f32>
  %2 = nn.matmul %0, %1 : !nn.tensor<[8, 8], f32>
  exec.write %2, %r
}
exec.program @matmul_in_place {inputs = ["w"], outputs = ["y"]} (%w: !b, %y: !b) {
  // expected-error @+1 {{@product cannot update %y in place}}
  exec.dispatch @product[%y, %w][%y]
}

// -----

exec.kernel @k () {}
exec.program @misspelt_size {inputs = [], outputs = [], bounds = [["tokens", 8]]} () {
  // expected-error @+1 {{needs the size 'token', which is not in `bounds`}}
  exec.dispatch @k[][] {when = [["token", 1, 4]]}
}

// -----

exec.kernel @k () {}
exec.program @kernel_as_loader {inputs = [], outputs = []} () {
  // expected-error @+1 {{the loader @k must be a program with one output}}
  %w = exec.weight {source = "w", stored = !nn.tensor<[8], f32>, loader = "k"} : !exec.buffer<[8], f32>
}

// -----

exec.program @load {inputs = ["stored"], outputs = ["packed"]} (%s: !exec.buffer<[8], f32>, %p: !exec.buffer<[8], f32>) {}
exec.program @loader_of_another_format {inputs = [], outputs = []} () {
  // expected-error @+1 {{the loader @load gives another format or layout}}
  %w = exec.weight {source = "w", stored = !nn.tensor<[8], f32>, loader = "load"} : !exec.buffer<[8], f16>
}
