"""Other ways into axgraph: nGraph's `neon` names, and ONNX."""
