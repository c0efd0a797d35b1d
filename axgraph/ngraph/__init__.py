"""What nGraph's interface has beyond the main code, as adapters over it.

The main code never imports this package. Users reach it through `axgraph` itself,
`axgraph.training`, and nGraph's paths `frontends.neon`, `frontends.common`, `op_graph` and `util`,
which only re-export.
"""
