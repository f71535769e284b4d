// Keeps compiled code, builtins and the collector busy.
function tree(depth) {
  return depth ? Array.from({ length: 4 }, (_, i) => ({ key: `k${i}`, below: tree(depth - 1) })) : [];
}
function size(nodes) {
  return nodes.reduce((sum, node) => sum + 1 + size(node.below), 0);
}
for (;;) {
  const text = JSON.stringify(tree(6));
  size(JSON.parse(text));
  text.split(/\W+/).sort();
}
