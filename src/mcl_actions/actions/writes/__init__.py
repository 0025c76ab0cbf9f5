"""Write-backs: the actions that change DataHub, and the rules that keep them safe."""
